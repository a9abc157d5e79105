import { expect, test } from "vitest";
import { describeChain, findChains, parentsOf } from "./chains";

/** One node a line, indented by its depth, with its weight. */
function chains(outline: string[], kept = "") {
  const name = outline.map((line) => line.trim().split(" ")[0] ?? "");
  const total = outline.map((line) => Number(line.trim().split(" ")[1]));
  const parent = parentsOf(outline.map((line) => line.search(/\S/)));
  return findChains({ parent, name, total }, (node) => name[node] === kept).map((chain) =>
    chain.map((node) => name[node]).join(""),
  );
}

const TRUNK = ["a 100", " b 100", "  x 2", "  c 98", "   d 98", "    e 97", "     f 97", "      g 50", "      h 47"];

test("a chain passes small branches and stops above a real one", () => {
  expect(chains(TRUNK)).toEqual(["abcde"]);
});

test("short chains, kept frames and leaves stay in sight", () => {
  expect(chains(TRUNK, "c")).toEqual([]);
  expect(chains(["a 9", " b 9", "  c 9", "   d 9", "    e 9", "     leaf 9"])).toEqual(["abcde"]);
});

test("many small losses end a chain", () => {
  const fading = [100, 95, 90, 85, 80, 75, 70, 65].map((weight, depth) => `${" ".repeat(depth)}${depth} ${weight}`);
  expect(chains(fading)).toEqual([]);
});

test("a chain is named after its crates, or else its ends", () => {
  const rust = ["tokio::a", "tokio::b", "hyper::e"].map((name) => ({ function: name, crateName: name.split("::")[0] }));
  const c = ["main", "run", "step"].map((name) => ({ function: name, shortName: name, crateName: "server" }));
  expect([rust, c].map(describeChain)).toEqual(["⋯ 3 frames in tokio, hyper", "⋯ 3 frames from main to step"]);
});
