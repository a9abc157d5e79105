import { expect, test } from "vitest";
import { api, cellsOf, choose, dragRange, exportPage, openPage, startServer, tableRows } from "./support";

test("a visitor finds the demo's leaks, their source and holders, and its churn by clicking", async () => {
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

  await page.getByRole("tab", { name: "Holders" }).click();
  await page.getByRole("button", { name: "Scan now" }).click();
  const holders = tableRows(page, "Holders");
  await expect.poll(() => holders.first().textContent()).toContain("Lost in cycles");
  const frames = async () => (await api(server, "runs"))[0].frames;
  await expect.poll(frames).toBeGreaterThan((await frames()) + 45);
  await page.keyboard.press("r");
  await page.getByRole("combobox", { name: "Compare with" }).waitFor();
  await page.keyboard.press("b");
  for (const leak of ["Lost in cycles", "static replay::KILL_CAM"]) {
    await expect.poll(async () => (await cellsOf(page, leak, "Holders"))[1]).toMatch(/^\+\d/);
  }

  // The address has the scans, the selection and what is folded.
  await holders.filter({ hasText: "on a cycle" }).first().click();
  await page.keyboard.press("ArrowLeft");
  await expect.poll(() => page.url()).toMatch(/closed=\w+/);
  await page.reload();
  await details.getByText(/^a lost cycle runs through \d+ blocks from (Missile::launch|Seeker::mount)/i).waitFor();
  expect(await holders.nth(1).getAttribute("aria-expanded")).toBe("false");
  await details.getByRole("link", { name: "Its sites" }).click();
  await expect.poll(() => tableRows(page).first().textContent()).toMatch(/^(Missile::launch|Seeker::mount)/);

  // A teammate finds the same in an exported page.
  await page.goto(server.url);
  const shared = await exportPage(page);
  await shared.getByRole("link", { name: /Allocates every frame.*format_labels/ }).click();
  await shared
    .getByRole("complementary", { name: "Details" })
    .getByRole("heading", { name: "format_labels" })
    .waitFor();
  await shared.getByTestId("frames-chart").hover();
  await shared.getByRole("tooltip").getByText("Frame time").waitFor();
  await shared.getByRole("tab", { name: "Waits" }).click();
  await shared.getByRole("searchbox").fill("[sleep]");
  await shared.getByText(/% in the marked boxes/).waitFor();
  await shared.getByRole("tab", { name: "Holders" }).click();
  await tableRows(shared, "Holders").filter({ hasText: "on a cycle" }).first().click();
  await shared.getByText(/^a lost cycle runs through/i).waitFor();
});
