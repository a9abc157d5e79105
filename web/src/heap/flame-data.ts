import { useMemo, useRef } from "preact/hooks";
import type { Flame } from "../generated/heapline/v1/view_pb";
import { type CallNodes, parentsOf } from "../lib/chains";
import { type FlameBox, layOutFlame, pathTo } from "../lib/flame-layout";
import { foldFrames } from "../lib/folding";
import { keyOf, NAMELESS } from "../lib/names";
import type { Plain, Scope } from "../net/messages";
import { useQuery } from "../state/query";
import type { Measure } from "../state/questions";
import type { Frame } from "./SiteName";
import { focus, inverted, PROMPT_MS, selectedBox, withRuntime } from "./state";

type Answer = Plain<Flame>;

/** The server's preorder columns, without its root. Node `n` here is its node `n + 1`. */
export function toNodes(flame: Answer | undefined): CallNodes {
  const shown = flame?.function.slice(1).map((index) => flame.functions[index] ?? NAMELESS) ?? [];
  return {
    parent: parentsOf(flame?.depth.slice(1) ?? []),
    name: shown.map(keyOf),
    shown,
    total: flame?.width.slice(1) ?? [],
  };
}

/** For growth: sites of one stack that grew and shrank cancel out, so a cache that turns over takes no room. */
export function toNetNodes(flame: Answer | undefined): CallNodes {
  const nodes = toNodes(flame);
  const values = flame?.value.slice(1) ?? [];
  const [rest, total] = [[...values], values.map(() => 0)];
  for (let node = values.length - 1; node >= 0; node--) {
    const parent = nodes.parent[node] ?? -1;
    const width = (total[node] ?? 0) + Math.abs(rest[node] ?? 0);
    total[node] = width;
    if (parent < 0) continue;
    total[parent] = (total[parent] ?? 0) + width;
    rest[parent] = (rest[parent] ?? 0) - (values[node] ?? 0);
  }
  return { ...nodes, total };
}

export const namesTo = (box: FlameBox | undefined) => box && pathTo(box).map(({ name }) => name);

/** The function names down to the box `key`, remembered once an answer has shown it. */
function usePath(key: string, nodes: CallNodes): string[] | undefined {
  const known = useRef<{ key: string; path?: string[] }>({ key: "" });
  if (known.current.key !== key || (key && !known.current.path)) {
    known.current = { key, path: key ? namesTo(layOutFlame(nodes).boxes.get(key)) : undefined };
  }
  return known.current.path;
}

export function useHeapFlame(measure: Measure, scope: Scope, shown: boolean) {
  const latest = useRef(toNodes(undefined));
  // Asking for the focus alone brings in the nodes that were too narrow to send.
  const path = usePath(focus.value, latest.current);
  const query = { metric: measure.metric, inverted: inverted.value, runtime: withRuntime.value, focus: path };
  const { answer, request } = useQuery("flame", shown ? query : undefined, { scope, intervalMs: PROMPT_MS });
  const nodes = useMemo(() => toNetNodes(answer), [answer]);
  latest.current = nodes;
  return { answer, nodes, metric: request?.query.metric, selectedPath: usePath(selectedBox.value, nodes) };
}

/** The boxes that the server makes of a stack, innermost first. */
function boxesOf(stack: readonly Frame[]): string[] {
  const [blamed, ...callers] = stack.slice(
    Math.max(
      stack.findIndex(({ blamed }) => blamed),
      0,
    ),
  );
  const shown = callers.filter(({ runtime }) => !runtime);
  const boxes = foldFrames(shown, () => false).map((fold) =>
    typeof fold === "number" ? keyOf(shown[fold] as Frame) : `[${fold.library}]`,
  );
  const first = blamed?.library ? `[${blamed.library}]` : blamed && keyOf(blamed);
  return first === undefined || (blamed?.library && boxes[0] === first) ? boxes : [first, ...boxes];
}

/** Whether a path of the flame graph lies along a stack, which is given innermost first. */
export function liesAlong(path: readonly string[], stack: readonly Frame[]): boolean {
  const names = withRuntime.value || stack.every(({ runtime }) => runtime) ? stack.map(keyOf) : boxesOf(stack);
  if (!inverted.value) names.reverse();
  const start = inverted.value && withRuntime.value ? names.indexOf(path[0] ?? "") : 0;
  return path.every((name, index) => names[start + index] === name);
}
