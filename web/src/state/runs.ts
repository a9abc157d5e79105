import { computed, effect } from "@preact/signals";
import type { Overview, RunSummary } from "../generated/heapline/v1/view_pb";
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
