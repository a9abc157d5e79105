import { computed, effect, signal } from "@preact/signals";
import type { Overview, RunSummary } from "../generated/heapline/v1/view_pb";
import { abridge } from "../lib/format";
import type { Plain } from "../net/messages";
import { Subscription } from "../net/subscription";
import { clearPatch, leaveRunPatch, navigate, type Step, textParam } from "./url";

export type ListedRun = Plain<RunSummary>;

/** The open run, as it stands now. */
export type Run = ListedRun & { overview: Plain<Overview> };

const runParam = textParam("run");
const list = new Subscription("runs", 250);
const overview = new Subscription("overview");
list.ask({ query: {} });
effect(() => overview.ask(runParam.value ? { run: runParam.value, query: {} } : undefined));

/** A run that this page has deleted, until the server's list lacks it too. */
const deleted = signal<string | undefined>(undefined);
effect(() => {
  if (!list.result.value.answer?.runs.some(({ id }) => id === deleted.value)) deleted.value = undefined;
});

/** Newest first; `undefined` until the server has answered. */
export const runs = computed(() => list.result.value.answer?.runs.filter(({ id }) => id !== deleted.value));

/** The id in the address, which may name a run that the server does not have. */
export const runId = computed(() => runParam.value);

/** The one run of an exported page, which has no server. */
export const savedOverview = signal<Plain<Overview> | undefined>(undefined);

export const isSaved = () => savedOverview.value !== undefined;

export const currentRun = computed((): Run | undefined => {
  const answer = savedOverview.value ?? overview.result.value.answer;
  return answer?.run && (isSaved() || answer.run.id === runId.value) ? { ...answer.run, overview: answer } : undefined;
});

/** Why the run in the address cannot be shown. */
export const runError = computed(() => overview.result.value.error);

const isOfFleet = (key: string) => key.startsWith("fleet.");

/** With "", the newest live run opens. Filters last from one run of a program or a tree to the next, and no further. */
export function openRun(id: string, step: Step = "push") {
  const [from, to] = [currentRun.peek(), runs.peek()?.find((run) => run.id === id)];
  const isOther = from && to && from.app !== to.app && !(from.treeId && from.treeId === to.treeId);
  const cleared = isOther && clearPatch((key) => key === "view" || key === "page" || isOfFleet(key));
  navigate({ ...(runId.peek() && leaveRunPatch), ...cleared, ...runParam.patch(id) }, step);
}

/** Shows all of a run, whatever the page showed before. */
export function openAfresh(id: string) {
  navigate({ ...clearPatch(isOfFleet), ...runParam.patch(id) });
}

export function forgetRun(id: string) {
  deleted.value = id;
  if (id === runId.peek()) openRun(runs.peek()?.[0]?.id ?? "", "replace");
}

const started = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });

export const runName = (run: ListedRun) => abridge(run.title || run.app || run.file || "Unnamed run", 80);

/** What tells a run from others of the same program. */
export function runOrigin(run: ListedRun): string {
  const parts = run.file ? [run.file] : [started.format(run.startUnixMs), run.processId && `pid ${run.processId}`];
  return abridge(parts.filter(Boolean).join(" · "), 120);
}
