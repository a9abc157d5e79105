import type { CallNodes } from "./chains";
import { hashText, NAMELESS, type Shown } from "./names";

export interface FlameBox {
  /** The node's index; -1 for the box that stands for everything. */
  node: number;
  /** A hash of the names on the way here, so it means the same in the next answer and in a link. */
  key: string;
  name: string;
  shown: Shown;
  total: number;
  depth: number;
  /** The left edge, in the unit of `total`. */
  start: number;
  parent?: FlameBox;
  children: FlameBox[];
}

export interface FlameLayout {
  root: FlameBox;
  boxes: Map<string, FlameBox>;
  byNode: FlameBox[];
}

/** Places siblings heaviest first, or as they were in `held`, with newcomers last. */
export function layOutFlame(nodes: CallNodes, held?: FlameLayout): FlameLayout {
  const root: FlameBox = { node: -1, key: "", name: "", shown: NAMELESS, total: 0, depth: 0, start: 0, children: [] };
  const boxes = new Map([["", root]]);
  const byNode: FlameBox[] = [];
  nodes.name.forEach((name, node) => {
    const parent = byNode[nodes.parent[node] ?? -1] ?? root;
    let key = hashText(name, hashText(parent.key)).toString(36);
    while (boxes.has(key)) key += "_";
    const box = { node, key, name, total: nodes.total[node] ?? 0, depth: parent.depth + 1, start: 0, parent };
    const placed = { ...box, shown: nodes.shown[node] ?? NAMELESS, children: [] };
    if (parent === root) root.total += box.total;
    parent.children.push(placed);
    boxes.set(key, placed);
    byNode.push(placed);
  });

  const place = (box: FlameBox) => held?.boxes.get(box.key)?.start ?? Number.MAX_VALUE;
  for (const box of boxes.values()) {
    box.children.sort((a, b) => place(a) - place(b) || b.total - a.total || (a.name < b.name ? -1 : 1));
    let start = box.start;
    for (const child of box.children) {
      child.start = start;
      start += child.total;
    }
  }
  return { root, boxes, byNode };
}

/** The boxes from the outermost node down to `box`. */
export function pathTo(box: FlameBox): FlameBox[] {
  const path = [];
  for (let step = box; step.parent; step = step.parent) path.push(step);
  return path.reverse();
}

/** Where a box is drawn. All boxes of a folded chain share one place, which shows the first. */
export interface FlameRow {
  row: number;
  chain?: readonly FlameBox[];
}

/** Gives each box its row. `chains` holds the keys of the boxes to fold, which need not all be there. */
export function assignRows({ boxes }: FlameLayout, chains: readonly (readonly string[])[]): Map<FlameBox, FlameRow> {
  const folded = new Map<FlameBox, FlameBox[]>();
  for (const keys of chains) {
    const chain = keys.flatMap((key) => boxes.get(key) ?? []);
    for (const box of chain) folded.set(box, chain);
  }
  const rows = new Map<FlameBox, FlameRow>();
  for (const box of boxes.values()) {
    const [above, chain] = [box.parent && rows.get(box.parent), folded.get(box)];
    rows.set(box, chain && above?.chain === chain ? above : { row: above ? above.row + 1 : 0, chain });
  }
  return rows;
}
