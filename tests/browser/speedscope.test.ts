// speedscope, as published on npm, is an independent reader of our exports.
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { expect, test } from "vitest";
import { heapline, openPage, temporaryFolder } from "./support";

const speedscope = new URL("../../web/node_modules/speedscope/dist/release/index.html", import.meta.url);
const shooter = fileURLToPath(new URL("../../server/tests/fixtures/hxcpp-shooter.hxt.zst", import.meta.url));

interface Saved {
  shared: { frames: { name: string }[] };
  profiles: { samples?: number[][]; weights?: number[]; events?: { type: string; frame: number; at: number }[] }[];
}

/** Opens an export in speedscope, and sums by innermost frame what speedscope then saves. */
async function selfWeights(options: string[]): Promise<Map<string, number>> {
  const file = join(temporaryFolder(), "export");
  execFileSync(heapline, ["export", shooter, ...options, "-o", file]);
  const page = await openPage(speedscope.href);
  await page.setInputFiles("input[type=file]", file);
  const [download] = await Promise.all([
    page.waitForEvent("download"),
    page.getByText("Export", { exact: false }).first().click(),
  ]);
  const saved: Saved = JSON.parse(readFileSync(await download.path(), "utf8"));
  const weights = new Map<string, number>();
  const add = (stack: number[], weight: number) => {
    const leaf = saved.shared.frames[stack.at(-1) ?? -1]?.name;
    if (leaf !== undefined) weights.set(leaf, (weights.get(leaf) ?? 0) + weight);
  };
  for (const profile of saved.profiles) {
    for (const [index, stack] of (profile.samples ?? []).entries()) add(stack, profile.weights?.[index] ?? 0);
    const stack: number[] = [];
    let last = 0;
    for (const event of profile.events ?? []) {
      add(stack, event.at - last);
      last = event.at;
      if (event.type === "O") stack.push(event.frame);
      else stack.pop();
    }
  }
  return weights;
}

const total = (weights: Map<string, number>) => [...weights.values()].reduce((sum, weight) => sum + weight, 0);

test("speedscope agrees on the live heap", async () => {
  for (const format of ["pprof", "folded"]) {
    expect(total(await selfWeights(["--format", format])), format).toBe(20_712);
  }
});

test("speedscope agrees on the CPU time", async () => {
  const weights = await selfWeights(["--format", "pprof", "--metric", "cpu-samples"]);
  expect([total(weights), weights.get("Sys.sleep")]).toEqual([400e6, 283e6]);
});

test("speedscope agrees on the collector's time in a Chrome trace", async () => {
  expect((await selfWeights(["--format", "chrome"])).get(".gc")).toBeCloseTo(2481);
});
