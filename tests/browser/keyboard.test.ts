import { writeFileSync } from "node:fs";
import { join } from "node:path";
import type { Page } from "playwright-core";
import { expect, test } from "vitest";
import { api, flameGraph, openPage, startPuppet, startServer, tableRows, temporaryFolder } from "./support";

async function press(page: Page, keys: string) {
  for (const key of keys.split(" ")) await page.keyboard.press(key);
}

const focused = (page: Page) =>
  expect.poll(() => page.evaluate(() => document.activeElement?.ariaLabel ?? document.activeElement?.textContent));

test("the keyboard alone goes from a spike to its source line", async () => {
  const server = await startServer();
  const puppet = startPuppet(server);
  const latest = async () => (await api(server, "runs"))[0] ?? {};
  await puppet.tell("churn 9000000 early");
  await expect.poll(async () => (await latest()).peak_bytes).toBe(9_000_000);
  const early = (await latest()).duration_ns;
  await expect.poll(async () => (await latest()).duration_ns).toBeGreaterThan(3 * early + 1e9);
  await puppet.tell("cache 2097152 spike");
  await puppet.finish();
  await expect.poll(async () => (await latest()).complete).toBe(true);

  const page = await openPage(`${server.url}#v=1&metric=allocated-bytes`);
  await expect.poll(() => tableRows(page).first().textContent()).toContain("churn");
  await press(page, "j");
  await focused(page).toBe("The run over time");
  // Each step is an eighth of the run. They stop short of the early, larger spike.
  const steps = Math.floor(8 * (1 - early / (await latest()).duration_ns) - 0.5);
  await press(page, `End${" Shift+PageUp".repeat(steps)}`);
  await expect.poll(() => page.getByTestId("subject").textContent()).toContain("selection");
  await expect.poll(() => tableRows(page).first().textContent()).toMatch(/fill_cache.*2\.00 MiB/);

  await press(page, "j j ArrowDown");
  const details = page.getByRole("complementary", { name: "Details" });
  await details.getByRole("button", { name: "More lines" }).waitFor();
  await press(page, "j");
  await focused(page).toBe("Details");
  for (let times = 0; times < 20 && !(await details.locator(":focus", { hasText: "More lines" }).count()); times++) {
    await press(page, "ArrowDown");
  }
  await press(page, "Enter");
  const line = page.getByRole("dialog", { name: "Source" }).locator("[aria-current=true]");
  await expect.poll(() => line.textContent()).toMatch(/^2\.00 MiB.*let entry = black_box/);
  await press(page, "Escape");
  await focused(page).toBe("More lines");
  await press(page, "Escape");
  await focused(page).toBe("Sites");
});

test("the arrow keys walk from a slow frame into its zones, and the worst frame follows the screen", async () => {
  const server = await startServer(["demo", "--no-open"]);
  await expect.poll(() => api(server, "runs")).toHaveLength(1);
  const [{ id }] = await api(server, "runs");
  await expect.poll(async () => (await api(server, `runs/${id}/frames`)).count).toBeGreaterThan(30);
  const afterLoading = 1e6;
  const {
    slowest: [frame],
  } = await api(server, `runs/${id}/frames?from_ns=${afterLoading}`);
  const [from, to] = [0.4, 0.6].map((share) => (frame.start_ns + share * frame.duration_ns) / 1e6);
  const page = await openPage(`${server.url}#v=1&run=${id}&view=timeline&zoom=${from}-${to}`);
  const worst = async () => /([\d.]+) (m?s)/.exec((await page.getByText("Worst frame").textContent()) ?? "") ?? [];
  const worstNs = async () => worst().then(([, figure, unit]) => Number(figure) * (unit === "s" ? 1e9 : 1e6));
  await expect.poll(async () => (await worstNs()) / frame.duration_ns).toBeCloseTo(1, 1);
  expect(await page.getByTestId("subject").textContent()).toBe("On screen");

  await page.getByRole("application", { name: "Lanes" }).waitFor();
  await press(page, "j Enter");
  const title = () => expect.poll(() => page.getByTestId("summary").getByRole("heading").textContent());
  await title().toBe(`Frame ${frame.index}`);
  await press(page, "j ArrowDown");
  await title().not.toMatch(/^(Frame|Selection)/);
  await press(page, "ArrowUp");
  await title().toMatch(/^Frame/);
});

test("a long trunk is folded until it is opened", async () => {
  const file = join(temporaryFolder(), "trunk.folded");
  const trunk = Array.from({ length: 30 }, (_, depth) => `executor::step${depth}`).join(";");
  writeFileSync(file, `${trunk};app::route;app::parse 60\n${trunk};app::route;app::render 40\n`);
  const server = await startServer(["open", file, "--no-open"]);
  const page = await openPage(`${server.url}#v=1&view=cpu`);
  await flameGraph(page).focus();
  const tip = () => expect.poll(() => page.getByRole("tooltip").textContent());
  await press(page, "ArrowDown");
  await tip().toContain("30 frames in executor");
  await press(page, "ArrowDown ArrowDown ArrowRight");
  await tip().toContain("app::render");
  await press(page, "ArrowUp ArrowUp Enter ArrowDown");
  await tip().toMatch(/^executor::step1\D/);
  await press(page, "c ArrowDown");
  await tip().toContain("app::route");
});
