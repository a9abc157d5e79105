// Executors and frameworks put dozens of frames above a program's own code, all of about the same weight.
// Folding each such chain into one line brings the branches into sight.
import { plural } from "./format";
import { crateOf, type Shown } from "./names";

/** A chain goes on while a callee holds this much of the chain's first frame. */
const LEAST_SHARE = 0.8;
const SHORTEST = 5;

/** A call tree as columns. A parent comes before its children; outermost nodes have parent -1. */
export interface CallNodes {
  parent: readonly number[];
  /** What identifies the node among its siblings. */
  name: readonly string[];
  shown: readonly Shown[];
  /** The node's weight, its children's included. */
  total: readonly number[];
}

/** The parents of nodes that are listed depth first, from their depths. */
export function parentsOf(depths: readonly number[]): number[] {
  const lastAtDepth: number[] = [];
  return depths.map((depth, node) => {
    lastAtDepth[depth] = node;
    return lastAtDepth[depth - 1] ?? -1;
  });
}

/** The chains, each from its outermost node. One stops short of a leaf, a real branch, and a node to `keep`. */
export function findChains({ parent, total }: CallNodes, keep: (node: number) => boolean): number[][] {
  const weight = (node: number | undefined) => total[node ?? -1] ?? 0;
  const heaviest = new Map<number, number>();
  parent.forEach((caller, node) => {
    if (weight(node) > weight(heaviest.get(caller))) heaviest.set(caller, node);
  });
  const chains: number[][] = [];
  const taken = new Set<number>();
  for (let first = 0; first < parent.length; first++) {
    if (taken.has(first)) continue;
    const chain: number[] = [];
    let node = first;
    for (let next = heaviest.get(node); next !== undefined; next = heaviest.get(node)) {
      if (weight(next) < LEAST_SHARE * weight(first) || keep(node)) break;
      chain.push(node);
      node = next;
    }
    if (chain.length < SHORTEST) continue;
    chains.push(chain);
    for (const member of [...chain, node]) taken.add(member);
  }
  return chains;
}

/** "31 frames in tokio, hyper", or from which function to which where the names have no crates. */
export function describeChain(names: readonly Shown[]): string {
  // A library that is folded already stands for any number of frames.
  if (names.every(({ function: name, crateName }) => name === `[${crateName}]`))
    return `⋯ ${names.map(({ crateName }) => crateName).join(", ")}`;
  const crates = [...new Set(names.map(crateOf))].filter(Boolean);
  const where = crates.length
    ? `in ${crates.slice(0, 4).join(", ")}${crates.length > 4 ? ", …" : ""}`
    : `from ${names[0]?.shortName} to ${names.at(-1)?.shortName}`;
  return `⋯ ${plural(names.length, "frame")} ${where}`;
}
