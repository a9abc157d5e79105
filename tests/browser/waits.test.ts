import { expect, test } from "vitest";
import { api, cellsOf, exportPage, flameGraph, openPage, startServer, tableRows } from "./support";

test("a visitor goes from the demo's contended lock to what its holder was doing", async () => {
  const server = await startServer(["demo", "--no-open"]);
  await expect.poll(async () => (await api(server, "runs"))[0]?.frames ?? 0).toBeGreaterThan(280);
  const page = await openPage(server.url);
  await page.getByRole("tab", { name: "Waits" }).click();
  await flameGraph(page).waitFor();
  const idle = page.getByTestId("sample-counts").getByText(/idle, left out/);
  await idle.waitFor();
  await page.getByRole("button", { name: "Idle" }).click();
  await idle.waitFor({ state: "detached" });
  await page.getByRole("searchbox").fill("lookup_asset");
  await expect
    .poll(() => cellsOf(page, "lookup_asset", "Call tree"))
    .toContainEqual(expect.stringMatching(/^\d.* ms$/));

  await page.getByRole("button", { name: "Locks" }).click();
  const lock = tableRows(page, "Contended locks").filter({ hasText: "lookup_asset" });
  await expect.poll(() => lock.textContent()).toMatch(/lookup_asset.*main.*flush_save_file.*autosave/);

  const exported = await exportPage(page);
  await exported.getByRole("tab", { name: "Locks" }).click();
  const savedLock = tableRows(exported, "Contended locks").filter({ hasText: "lookup_asset" });
  await savedLock.click();
  await exported.getByRole("heading", { name: "Held by autosave" }).waitFor();
  expect(await savedLock.getByRole("button").count()).toBe(0);

  await lock.getByRole("button").click();
  const summary = page.getByTestId("summary");
  await expect.poll(() => summary.textContent()).toMatch(/^lock.*lookup_asset.*Held byautosavein .*flush_save_file/);

  await summary.getByRole("button", { name: "autosave" }).click();
  await page.reload();
  await expect.poll(() => summary.textContent()).toMatch(/^autosave.*Waiting: file/);
  await expect
    .poll(() => tableRows(page, "Waits").first().textContent())
    .toMatch(/flush_save_file.*autosave · writefile/);
});
