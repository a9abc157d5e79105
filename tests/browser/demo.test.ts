import { expect, test } from "vitest";
import { api, choose, dragRange, openPage, startServer, tableRows } from "./support";

test("a visitor finds the demo's leak, its source line and its churn by clicking", async () => {
  const server = await startServer(["demo", "--no-open"]);
  // Long enough that the right part of the chart is past the warm-up.
  await expect.poll(async () => (await api(server, "runs"))[0]?.frames ?? 0).toBeGreaterThan(360);
  const page = await openPage(server.url);
  await tableRows(page).first().waitFor();

  await page.getByRole("button", { name: "5 s" }).click();
  await dragRange(page, 0.1, 0.99);
  await choose(page, "Show", "Growth");
  await page.getByRole("button", { name: "Count" }).click();
  await expect.poll(() => tableRows(page).first().textContent()).toMatch(/^Replay::record_explosion.*\+/);

  await tableRows(page).first().click();
  const details = page.getByRole("complementary", { name: "Details" });
  const blamedLine = details.getByRole("list", { name: "Source" }).locator("[aria-current=true]");
  await expect.poll(() => blamedLine.textContent()).toMatch(/^\+\d+.*\w/);
  const link = await details.getByRole("link", { name: "Open in VS Code" }).getAttribute("href");
  expect(link).toMatch(/^vscode:\/\/file\/.*demo\/src\/replay\.rs:\d+$/);

  await page.keyboard.press("Escape");
  await page.getByRole("link", { name: /Allocates every frame.*format_labels/ }).click();
  await expect.poll(() => details.getByRole("heading").first().textContent()).toContain("format_labels");
  expect(page.url()).toContain("metric=allocations");
});
