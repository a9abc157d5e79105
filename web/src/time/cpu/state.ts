import { TreeShape, TreeSplit } from "../../generated/heapline/v1/time_view_pb";
import { choiceParam, flagParam, numberParam, param, textParam } from "../../state/url";

export const SHAPES = {
  "top-down": { label: "Top down", title: "Callers above their callees", value: TreeShape.TOP_DOWN },
  "bottom-up": { label: "Bottom up", title: "What was running, above its callers", value: TreeShape.BOTTOM_UP },
  flat: { label: "Flat", title: "Each function once", value: TreeShape.FLAT },
};
export const SPLITS = {
  none: { label: "Nothing", value: TreeSplit.NONE },
  thread: { label: "Thread", value: TreeSplit.THREAD },
  processor: { label: "Processor", value: TreeSplit.PROCESSOR },
  "thread-processor": { label: "Thread, then processor", value: TreeSplit.THREAD_PROCESSOR },
  "processor-thread": { label: "Processor, then thread", value: TreeSplit.PROCESSOR_THREAD },
};

export const shape = choiceParam("cpu.shape", ["top-down", "bottom-up", "flat"]);
export const split = choiceParam("cpu.split", ["none", "thread", "processor", "thread-processor", "processor-thread"]);
export const filter = textParam("cpu.q");
export const minPercent = numberParam("cpu.min", 0);
export const runtime = flagParam("cpu.runtime");
export const focus = textParam("cpu.focus");
export const NONE: readonly number[] = [];
export const flattened = param<readonly number[]>(
  "cpu.flatten",
  NONE,
  (text) => text.split(".").map((key) => Number.parseInt(key, 36) >>> 0),
  (keys) => keys.map((key) => key.toString(36)).join("."),
);

export function toggleFlattened(key: number) {
  const keys = flattened.value.includes(key)
    ? flattened.value.filter((other) => other !== key)
    : [...flattened.value, key];
  flattened.set(keys.length ? keys : NONE);
}
