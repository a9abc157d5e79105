import { expect, test } from "vitest";
import { foldFrames } from "./folding";

test("each run has a line for each library, where it was first called", () => {
  const frames = ["std", "serde", "mine", "tower", "axum", "std", "tower", "hyper", "mine", "tokio"].map((name) => ({
    runtime: name === "std",
    library: name === "std" || name === "mine" ? "" : name,
  }));
  const lines = foldFrames(frames, (index) => index === 9).map((line) =>
    typeof line === "number" ? line : `${line.library}:${line.indices}`,
  );
  expect(lines).toEqual([":0", "serde:1", 2, "axum:4", ":5", "tower:3,6", "hyper:7", 8, 9]);
});
