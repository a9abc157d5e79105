// A page has no server to leave out sites, so its search marks boxes and picks among the rows that it has.
import { computed } from "@preact/signals";
import type { Flame } from "../generated/heapline/v1/view_pb";
import { type Frame, place } from "../heap/SiteName";
import { searchFor } from "../lib/search";
import type { Plain } from "../net/messages";
import { search } from "../state/filters";

const finder = computed(() => (search.value.trim() ? searchFor(search.value) : undefined));

export const isSearching = () => finder.value !== undefined;

export const isFound = (...names: string[]) => finder.value !== undefined && names.some(finder.value);

export const marked = (flame: Plain<Flame>): Plain<Flame> => ({
  ...flame,
  functions: flame.functions.map((entry, index) => ({
    ...entry,
    matches: index > 0 && isFound(entry.function, entry.shortName),
  })),
});

/** The sum over the matching nodes of a tree in preorder, without those under another. */
export function foundValue(nodes: readonly { depth: number; value: number; matches: boolean }[]): number {
  let [sum, foundDepth] = [0, Infinity];
  for (const { depth, value, matches } of nodes) {
    if (depth > foundDepth) continue;
    foundDepth = matches ? depth : Infinity;
    if (matches) sum += value;
  }
  return sum;
}

export const foundInFlame = ({ depth, value, functions, function: indices }: Plain<Flame>) =>
  foundValue(
    depth.map((depth, node) => ({
      depth,
      value: value[node] ?? 0,
      matches: functions[indices[node] ?? 0]?.matches === true,
    })),
  );

type Searched = Record<"label" | "tag" | "thread" | "typeName" | "zone", string> & { stack: readonly Frame[] };

const hasMatch = ({ label, tag, thread, typeName, zone, stack }: Searched) =>
  isFound(label, tag, thread, typeName, zone) ||
  stack.some((frame) => isFound(frame.function, frame.shortName, search.value.includes(".") ? place(frame) : ""));

export const foundRows = <Row extends Searched>(rows: Row[]) => (isSearching() ? rows.filter(hasMatch) : rows);
