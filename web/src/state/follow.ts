// Which run opens without being asked for: the newest live one at first, and later its restarts.
import { computed, effect, untracked } from "@preact/signals";
import { type ListedRun, openRun, runId, runs } from "./runs";
import { isZoomed, scope } from "./time";

/** The processes of one tree are no restarts of each other. */
const areRelatives = (a: ListedRun, b: ListedRun) =>
  a.treeId !== "" && a.treeId === b.treeId && a.processId !== b.processId;

/** The oldest process of the run's tree that is as live as it is. */
const eldest = (run: ListedRun, all: readonly ListedRun[]) =>
  all.findLast(
    (other) => areRelatives(run, other) && other.live === run.live && other.startUnixMs <= run.startUnixMs,
  ) ?? run;

/** The runs of the same program that began after `run`, newest first. */
const laterRuns = (run: ListedRun, all: readonly ListedRun[]) =>
  all.slice(0, all.indexOf(run)).filter((other) => other.app === run.app && !other.file && !areRelatives(run, other));

/** A live restart of the open run's program, when it was not followed. */
export const restart = computed(() => {
  const all = runs.value ?? [];
  const run = all.find(({ id }) => id === runId.value);
  return run && !run.live ? laterRuns(run, all).find((other) => other.live) : undefined;
});

export function followRuns() {
  // Whether we chose the run, and so may choose another program's.
  let ours = false;
  let last: ListedRun | undefined;
  let opened = { id: "", known: new Set<string>(), follows: false };
  const open = (found: ListedRun | undefined, all: readonly ListedRun[]) => {
    if (!found) return;
    const run = eldest(found, all);
    opened = { id: run.id, known: new Set(all.map(({ id }) => id)), follows: true };
    last = run;
    untracked(() => openRun(run.id, runId.peek() ? "push" : "replace"));
  };

  effect(() => {
    const all = runs.value;
    if (!all) return;
    if (!runId.value) {
      ours = true;
      return open(all.find((run) => run.live) ?? all[0], all);
    }
    const listed = all.find(({ id }) => id === runId.value);
    // A server that starts afresh lacks the open run, which may yet reconnect or be restarted.
    const run = listed ?? (last?.id === runId.value ? { ...last, live: false } : undefined);
    last = run;
    if (!run) return;
    if (opened.id !== run.id) {
      ours = false;
      const follows = run.live || (!run.file && laterRuns(run, all).length === 0);
      opened = { id: run.id, known: new Set(all.map(({ id }) => id)), follows };
    }
    // Someone who has paused, selected or zoomed is reading this run.
    if (run.live || !opened.follows || scope.peek() || isZoomed.peek()) return;
    const fresh = all.filter((other) => !opened.known.has(other.id) && !other.file);
    const restarted = fresh.find((other) => other.app === run.app && !areRelatives(run, other));
    open(restarted ?? (ours ? fresh.find((other) => other.live) : undefined), all);
  });
}
