import { expect, test } from "vitest";
import { api, choose, drop, figuresOf, openPage, startServer } from "./support";

test("folded stacks are read as what the user or their name says, and a log is refused", async () => {
  const server = await startServer();
  const page = await openPage(server.url);
  await page.getByText("Waiting for a program").waitFor();
  await drop(page, "server.log", "12:00:01 served a page in 35\n12:00:02 served a page in 41\n");
  await page.getByText("this is not a profile that Heapline reads").waitFor();

  await drop(page, "stacks.txt", "main;load_level 4096\n");
  await choose(page, "It counts", "Live bytes");
  await figuresOf(page, "load_level", 1).toEqual(["4.00 KiB"]);
  await expect.poll(() => api(server, "runs")).toHaveLength(1);

  const [{ id }] = await api(server, "runs");
  const exported = await fetch(`${server.url}api/runs/${id}/export?format=folded`);
  const name = exported.headers.get("content-disposition")?.split('"')[1] ?? "";
  await drop(page, name, (await exported.text()).replace("load_level", "load_again"));
  await figuresOf(page, "load_again", 1).toEqual(["4.00 KiB"]);
});

test("a CPU profile opens on its tree, with no timeline", async () => {
  const server = await startServer();
  const page = await openPage(server.url);
  await page.getByText("Waiting for a program").waitFor();
  // Two samples of `spin`, at 100 a second.
  const fields = [
    "\x0a\x04\x08\x01\x10\x02\x12\x04\x08\x01\x10\x02\x22\x06\x08\x01\x22\x02\x08\x01\x2a\x04\x08\x01\x10\x03",
    "\x32\x00\x32\x07samples\x32\x05count\x32\x04spin\x32\x0cmilliseconds\x5a\x02\x10\x04\x60\x0a",
  ];
  await drop(page, "cpu.pb", Buffer.from(fields.join(""), "latin1"));
  await page.getByText("spin").first().waitFor();
  expect(await page.getByRole("tab", { name: "Timeline" }).count()).toBe(0);
});
