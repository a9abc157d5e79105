// Real C and C++ programs: every row has a name of its own, which finds it, and a comparison shows what changed.
import { execFileSync } from "node:child_process";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { api, choose, heapline, openPage, startServer, tableRows, temporaryFolder } from "./support";

const MAIN = `#include <cstdlib>
#include <vector>
extern "C" void start_audio(), start_video();
struct Texture {}; struct Mesh {};
void *volatile kept;
template <class T> struct Cache { void add(int size) { kept = malloc(size); } };
namespace game { template <class T> std::vector<T> *make(int size) { kept = malloc(size); return nullptr; } }
void load(int extra) {
  kept = malloc(2000000);
  for (int block = 0; block < extra; block++) kept = malloc(1000);
}
int main(int, char **arguments) {
  start_audio(); start_video();
  Cache<Texture>().add(300000); Cache<Mesh>().add(400000);
  game::make<int>(500000);
  load(atoi(arguments[1]));
}
`;

const unit = (name: string, size: number) =>
  `#include <stdlib.h>\nstatic void *volatile kept;\nstatic void init(void) { kept = malloc(${size}); }\nvoid start_${name}(void) { init(); }\n`;

/** Two runs of the program, which leak 3 and 7 blocks at line 10, with a run of another program between them. */
async function serveRuns() {
  const cwd = temporaryFolder();
  const sources = { "main.cpp": MAIN, "audio.c": unit("audio", 100_000), "video.c": unit("video", 200_000) };
  for (const [name, text] of Object.entries(sources)) writeFileSync(join(cwd, name), text);
  execFileSync("cc", ["-g", "-o", "engine", ...Object.keys(sources), "-lstdc++"], { cwd });
  const commands = { "a.heapline": ["./engine", "3"], "b.heapline": ["ls"], "c.heapline": ["./engine", "7"] };
  for (const [file, command] of Object.entries(commands))
    execFileSync(heapline, ["record", "-o", file, ...command], { cwd, stdio: "pipe" });
  const server = await startServer([
    "open",
    "--no-open",
    "--source-root",
    cwd,
    ...Object.keys(commands).map((file) => join(cwd, file)),
  ]);
  await expect.poll(() => api(server, "runs")).toHaveLength(3);
  const runs = await api(server, "runs");
  const [first, last] = ["a.heapline", "c.heapline"].map((name) => runs.find(({ file }) => file === name).id);
  return { url: server.url, first, last };
}

test("each function is shown under a name of its own, which finds it", async () => {
  const { url, last } = await serveRuns();
  const page = await openPage(`${url}#v=1&run=${last}`);
  await choose(page, "Group by", "Function");
  const names = () => tableRows(page).locator(".name").allTextContents();
  const expected = [
    "load",
    "game::make",
    "Cache<Mesh>::add",
    "Cache<Texture>::add",
    "init (video.c)",
    "init (audio.c)",
  ];
  await expect.poll(async () => (await names()).slice(0, 6).map((name) => name.replace("(int)", ""))).toEqual(expected);

  const search = page.getByLabel("Search stacks");
  for (const name of expected.slice(1)) {
    await search.fill(`${name} `);
    await expect.poll(names).toEqual([name]);
  }
  await search.fill("video.c");
  await expect.poll(names).toEqual(["init (video.c)"]);
  await search.fill("");
  await tableRows(page).filter({ hasText: "init (audio.c)" }).dblclick();
  await expect.poll(names).toEqual(["init (audio.c)"]);
  await expect.poll(() => page.locator(".chip .clip").textContent()).toBe("init (audio.c)");
});

test("a comparison shows the line that changed, under any filter, against the same program", async () => {
  const { url, first, last } = await serveRuns();
  const page = await openPage(`${url}#v=1&run=${last}`);
  await tableRows(page).filter({ hasText: "main.cpp:9" }).waitFor();
  await tableRows(page).filter({ hasText: "main.cpp:9" }).dblclick();
  await page.getByRole("tab", { name: "Compare" }).click();
  const changes = () => tableRows(page, "Changes").allTextContents();
  await expect.poll(changes).toEqual([expect.stringMatching(/main\.cpp:10.*\+3\.91 KiB/)]);

  await choose(page, "Show", "Blocks");
  await tableRows(page, "Changes").click();
  await expect.poll(() => page.locator(".listing [aria-current=true] .line-figure").textContent()).toBe("7");

  await page.goto(`${url}#v=1&run=${first}&view=compare`);
  await expect.poll(changes).toEqual([expect.stringMatching(/main\.cpp:10.*3\.91 KiB/)]);
  await page.getByLabel("Search stacks").fill("game::make");
  await page.getByText("No difference under these filters").waitFor();
});

test("zones that end alike get labels that differ, and each finds its zone", async () => {
  const trace = join(temporaryFolder(), "trace.json");
  const zones = [
    "game::audio::Mixer::update",
    "game::video::Mixer::update",
    "game::world::Grid::step",
    "wait for a::b",
  ];
  writeFileSync(
    trace,
    JSON.stringify(zones.map((name, at) => ({ ph: "X", name, pid: 1, tid: 1, ts: at * 100, dur: 90 - at }))),
  );
  const server = await startServer(["open", "--no-open", trace]);
  const page = await openPage(`${server.url}#v=1&view=timeline&timeline.panel=zones`);
  const names = () => tableRows(page, "Zone statistics").locator(".name").allTextContents();
  await expect.poll(names).toEqual(["audio::Mixer::update", "video::Mixer::update", "Grid::step", "wait for a::b"]);
  await page.getByLabel("Find zones").fill("video::Mixer::update ");
  await expect.poll(names).toEqual(["video::Mixer::update"]);
});
