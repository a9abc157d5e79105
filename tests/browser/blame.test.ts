import { execFileSync } from "node:child_process";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { heapline, openPage, startServer, temporaryFolder } from "./support";

test("the first screen names a service's leaks as its author did, and the libraries open on request", async () => {
  const file = join(temporaryFolder(), "run.heapline");
  execFileSync(heapline, ["record", "-o", file, "--", join(dirname(heapline), "service"), "8", "0"], {
    stdio: "ignore",
    env: { ...process.env, HEAPLINE_CPU_HZ: "0" },
  });
  const page = await openPage((await startServer(["open", "--no-open", file])).url);
  const height = page.viewportSize()?.height ?? 0;
  for (const name of ["remember_user", "queue_audit", "watch_order", "keep_upload", "pair_peers"]) {
    const box = await page.locator(".finding > p:first-of-type", { hasText: name }).boundingBox();
    expect((box?.y ?? height) + (box?.height ?? 0), name).toBeLessThan(height);
  }

  await page.locator(".finding", { hasText: "through serde_json::from_slice" }).click();
  const stack = page.getByRole("list", { name: "Call stack" });
  await stack.getByText(/frames in serde_json/).click();
  await stack.getByText("de::from_slice").waitFor();

  const table = page.getByLabel("Sites");
  await page.getByTitle("Whose code is blamed").click();
  await page.getByRole("button", { name: "Innermost frame" }).click();
  await table.getByText("Block::new").first().waitFor();
  await page.getByRole("button", { name: "Your code", exact: true }).click();
  await page.getByLabel("A function, crate, library, file or folder").fill("Peer::new");
  await page.getByRole("button", { name: "Is a library or wrapper" }).click();
  await table.getByText("through Peer::new").first().waitFor();
}, 90_000);
