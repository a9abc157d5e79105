import { computed, effect } from "@preact/signals";
import type { Overview, RunSummary } from "../generated/heapline/v1/view_pb";
import { abridge } from "../lib/format";
import type { Plain } from "../net/messages";
import { Subscription } from "../net/subscription";
import { leaveRunPatch, navigate, type Step, textParam } from "./url";

export type ListedRun = Plain<RunSummary>;

/** The open run, as it stands now. */
export type Run = ListedRun & { overview: Plain<Overview> };

const runParam = textParam("run");
const list = new Subscription("runs", 250);
const overview = new Subscription("overview");
list.ask({ query: {} });
effect(() => overview.ask(runParam.value ? { run: runParam.value, query: {} } : undefined));

/** Newest first; `undefined` until the server has answered. */
export const runs = computed(() => list.result.value.answer?.runs);

/** The id in the address, which may name a run that the server does not have. */
export const runId = computed(() => runParam.value);

export const currentRun = computed((): Run | undefined => {
  const { answer } = overview.result.value;
  return answer?.run?.id === runId.value ? { ...answer.run, overview: answer } : undefined;
});

/** Why the run in the address cannot be shown. */
export const runError = computed(() => overview.result.value.error);

/** With "", the newest live run opens. */
export function openRun(id: string, step: Step = "push") {
  navigate({ ...(runId.peek() && leaveRunPatch), ...runParam.patch(id) }, step);
}

const started = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });

export const runName = (run: ListedRun) => abridge(run.title || run.app || run.file || "Unnamed run", 80);

/** What tells a run from others of the same program. */
export function runOrigin(run: ListedRun): string {
  const parts = run.file ? [run.file] : [started.format(run.startUnixMs), run.processId && `pid ${run.processId}`];
  return abridge(parts.filter(Boolean).join(" · "), 120);
}
