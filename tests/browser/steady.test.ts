// A range has its own histograms, and the gauges that were set before it.
import { execFileSync } from "node:child_process";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { api, cellsOf, heapline, openPage, startServer, temporaryFolder } from "./support";

test("statistics and gauges are those of the selected frames", async () => {
  const file = join(temporaryFolder(), "steady.heapline");
  execFileSync(heapline, ["record", "-o", file, "--", join(dirname(heapline), "hosts"), "steady"], { stdio: "ignore" });
  const server = await startServer(["open", "--no-open", file]);
  await expect.poll(() => api(server, "runs")).toHaveLength(1);
  const [{ id }] = await api(server, "runs");
  const { frames } = await api(server, `runs/${id}/lanes?steps=8192`);
  const show = (frame: number, view: string) => {
    const at = frames.index.indexOf(frame);
    const range = [0.01, 0.99].map((part) => (frames.start_ns[at] + part * frames.duration_ns[at]) / 1e6).join("-");
    return openPage(`${server.url}#v=1&run=${id}&view=${view}&range=${range}`);
  };
  const sizes = async (frame: number) => {
    const page = await show(frame, "statistics");
    const card = page.getByRole("region", { name: "Allocations by size" });
    await card.waitFor();
    return card.locator("p").allTextContents();
  };
  expect(await sizes(150)).toEqual(["1,232 blocks, 4.25 MiB", "From 2.93 KiB to 4.12 KiB"]);
  expect(await sizes(151)).toEqual(["17 blocks, 68.0 KiB", "All 4 KiB"]);

  const page = await show(151, "timeline&timeline.panel=counters");
  await expect.poll(async () => (await cellsOf(page, "queue", "Counters")).slice(2)).toEqual(["35", "1", "100", "4"]);
  expect((await cellsOf(page, "level", "Counters")).slice(2)).toEqual(["7", "7", "7", "7"]);
});
