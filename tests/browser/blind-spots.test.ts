import { execFileSync } from "node:child_process";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { heapline, openPage, startServer, temporaryFolder } from "./support";

test("a partial heap says why, beside its figures", async () => {
  const file = join(temporaryFolder(), "run.heapline");
  execFileSync(heapline, ["record", "-o", file, "--", join(dirname(heapline), "forgetful")], { stdio: "ignore" });
  const page = await openPage((await startServer(["open", "--no-open", file])).url);
  await expect.poll(() => page.getByTestId("blind-spots").textContent()).toContain("global allocator is not");
  await page.getByRole("heading", { name: "Live heap (partial)" }).waitFor();
  await page.getByText("No allocation was seen").waitFor();
});
