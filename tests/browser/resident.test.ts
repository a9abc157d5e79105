import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { expect, test } from "vitest";
import { cellsOf, heapline, openPage, startServer, tableRows, temporaryFolder } from "./support";

const SOURCE = fileURLToPath(new URL("../hosts/unmodified/resident.c", import.meta.url));

/** Records a scenario of resident.c, and opens the recording in one of the views. */
async function show(view: string, scenario: (folder: string) => string[]) {
  const folder = temporaryFolder();
  const [program, file] = [join(folder, "program"), join(folder, "run.heapline")];
  execFileSync("cc", ["-g", "-w", "-fno-builtin", "-pthread", SOURCE, "-o", program]);
  execFileSync(heapline, ["record", "--follow", "-o", file, "--", program, ...scenario(folder)], { stdio: "ignore" });
  const page = await openPage((await startServer(["open", "--no-open", file])).url);
  await page.getByRole("tab", { name: view }).click();
  return page;
}

test("the resident set is stacked by part, down to the stack that mapped or pinned the pages", async () => {
  const page = await show("Resident", (folder) => ["everything", join(folder, "data")]);
  const resident = (text: string) => expect.poll(async () => (await cellsOf(page, text, "Resident parts"))[1]);
  await resident("Anonymous mappings").toBe("11.0 MiB");
  await tableRows(page, "Resident parts").filter({ hasText: "Anonymous mappings" }).dblclick();
  await resident("half_used_mapping").toBe("6.00 MiB");

  const chart = page.getByTestId("resident-chart");
  const bands = () =>
    chart.locator("canvas").evaluate((canvas: HTMLCanvasElement) => {
      const column = canvas.getContext("2d")?.getImageData(canvas.width - 3, 0, 1, canvas.height).data;
      const colours = new Uint32Array(column?.buffer ?? new ArrayBuffer());
      return new Set(colours.filter((colour, row) => colour !== 0 && colour === colours[row + 2])).size;
    });
  await expect.poll(bands).toBeGreaterThanOrEqual(8);
  await chart.hover({ position: { x: ((await chart.boundingBox())?.width ?? 0) - 2, y: 50 } });
  await expect.poll(() => page.getByRole("tooltip").textContent()).toContain("Shared memory9.00 MiB");

  await tableRows(page, "Blocks that pin pages").filter({ hasText: "survivor" }).click();
  await page.getByRole("list", { name: "Call stack" }).getByText("fragment", { exact: true }).waitFor();
});

test("one file opens its whole process tree, whose rows lead to their runs", async () => {
  const page = await show("Processes", () => ["workers", "4"]);
  const workers = tableRows(page, "Processes").filter({ hasText: "pool: <b>worker" });
  await expect.poll(() => workers.count()).toBe(3);
  expect(await workers.first().getAttribute("aria-level")).toBe("2");
  const [parent, worker] = [await cellsOf(page, "workers 4", "Processes"), await cellsOf(page, "pool:", "Processes")];
  expect([worker[2], worker[5]]).toEqual([parent[1], "4.00 MiB"]);
  await workers.first().dblclick();
  await expect
    .poll(async () => (await cellsOf(page, "From before the run", "Resident parts"))[1])
    .toMatch(/^16\.\d MiB/);
  expect(await page.title()).toBe("pool: <b>worker · Heapline");
});
