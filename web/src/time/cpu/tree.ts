import { CallNodeKind, TreeClock } from "../../generated/heapline/v1/time_view_pb";
import { type CallNodes, findChains, parentsOf } from "../../lib/chains";
import { formatDuration } from "../../lib/format";
import { NAMELESS, type Shown } from "../../lib/names";
import type { AnswerOf } from "../../net/messages";
import { isOwn, isUnfolded } from "../../state/chains";
import { shape } from "./state";

export type Tree = AnswerOf<"cpu">;

/** How a tree's weights are written, where `formatPeriods` is for CPU samples. */
export const weightFormat = ({ clock }: Tree, formatPeriods: (count: number) => string) =>
  clock ? formatDuration : formatPeriods;

export const CLOCK_NAMES = {
  [TreeClock.CPU]: "CPU samples",
  [TreeClock.WAIT]: "Time off the CPU",
  [TreeClock.WALL]: "Wall-clock time",
};

export const shownOf = ({ name, shortName, crateName, runtime }: Tree["nodes"][number]): Shown => ({
  function: name,
  shortName,
  crateName,
  runtime,
});

export const toNodes = ({ nodes }: Tree): CallNodes => ({
  parent: parentsOf(nodes.map(({ depth }) => depth)),
  name: nodes.map(({ name }) => name),
  shown: nodes.map(shownOf),
  total: nodes.map(({ samples }) => samples),
});

/** Tells the nodes that must stay in sight: threads, matches, and in a bottom-up tree what was running. */
export function keptNodes({ nodes }: Tree): (index: number) => boolean {
  const parents = parentsOf(nodes.map(({ depth }) => depth));
  const isFunction = (index: number | undefined) => nodes[index ?? -1]?.kind === CallNodeKind.FUNCTION;
  return (index) => {
    const node = nodes[index];
    if (!node || !isFunction(index) || node.flattened || node.matches) return true;
    return shape.value === "bottom-up" && !isFunction(parents[index]);
  };
}

/** A node, or a folded chain under its first node's key. */
export type TreeRow = Tree["nodes"][number] & { chain?: readonly Tree["nodes"][number][] };

export const chainKey = ({ key }: TreeRow) => key.toString(36);

/** The nodes with each chain as one row, and all that its frames call below it. */
export function foldTree(tree: Tree): TreeRow[] {
  const [nodes, isKept] = [toNodes(tree), keptNodes(tree)];
  const rows: (TreeRow | undefined)[] = tree.nodes.map((node) => ({ ...node }));
  for (const indices of findChains(nodes, (index) => isKept(index) || isOwn(nodes.shown[index] ?? NAMELESS))) {
    const chain = indices.flatMap((index) => tree.nodes[index] ?? []);
    const first = rows[indices[0] ?? -1];
    if (!first || isUnfolded(chainKey(first))) continue;
    Object.assign(first, { chain, selfSamples: chain.reduce((sum, node) => sum + node.selfSamples, 0) });
    for (const index of indices.slice(1)) rows[index] = undefined;
  }
  const roots: TreeRow[] = [];
  const callees = new Map<TreeRow, TreeRow[]>();
  // For each node, the list that its callees join.
  const lists: TreeRow[][] = [];
  rows.forEach((row, index) => {
    const siblings = lists[nodes.parent[index] ?? -1] ?? roots;
    const own = row ? [] : siblings;
    lists.push(own);
    if (!row) return;
    siblings.push(row);
    callees.set(row, own);
  });
  const listed: TreeRow[] = [];
  const waiting = roots.reverse().map((row) => Object.assign(row, { depth: 0 }));
  for (let row = waiting.pop(); row; row = waiting.pop()) {
    listed.push(row);
    const below = callees.get(row) ?? [];
    // They come from all the frames of the chain, each in its own order.
    if (row.chain) below.sort((a, b) => b.samples - a.samples);
    for (const callee of below.reverse()) waiting.push(Object.assign(callee, { depth: row.depth + 1 }));
  }
  return listed;
}
