import { expect, test } from "vitest";
import { assignRows, type FlameLayout, layOutFlame } from "./flame-layout";

const places = ({ boxes }: FlameLayout) =>
  Object.fromEntries([...boxes.values()].filter((box) => box.parent).map((box) => [box.name, box.start]));

const before = { parent: [-1, 0, 0, 2], name: ["main", "small", "large", "leaf"], shown: [], total: [10, 2, 7, 3] };
const after = { parent: [-1, 0, 0, 0], name: ["main", "new", "small", "large"], shown: [], total: [59, 30, 20, 7] };

test("siblings lie heaviest first inside their parent", () => {
  expect(places(layOutFlame(before))).toEqual({ main: 0, large: 0, leaf: 0, small: 7 });
  expect(places(layOutFlame(after))).toEqual({ main: 0, new: 0, small: 30, large: 50 });
});

test("a held layout keeps its order and puts newcomers last", () => {
  expect(places(layOutFlame(after, layOutFlame(before)))).toEqual({ main: 0, large: 0, small: 7, new: 27 });
});

test("a box has the same key in every answer", () => {
  const key = (layout: FlameLayout) => [...layout.boxes.values()].find((box) => box.name === "small")?.key;
  expect(key(layOutFlame(before))).toMatch(/^\w+$/);
  expect(key(layOutFlame(after))).toBe(key(layOutFlame(before)));
});

test("a folded chain takes one row, with every branch of it below", () => {
  const layout = layOutFlame(before);
  const keys = [0, 2].map((node) => layout.byNode[node]?.key ?? "");
  const rows = [...assignRows(layout, [keys])].map(([box, { row }]) => [box.name, row]);
  expect(Object.fromEntries(rows)).toEqual({ "": 0, main: 1, large: 1, small: 2, leaf: 2 });
});
