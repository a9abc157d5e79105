// Real servers, programs and Chromium for the dashboard's tests. Everything is stopped when its test ends.
import { type ChildProcess, execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { type AddressInfo, createServer } from "node:net";
import { tmpdir } from "node:os";
import { basename, dirname, join, resolve } from "node:path";
import { createInterface } from "node:readline";
import { fileURLToPath, pathToFileURL } from "node:url";
import { type Browser, type BrowserContextOptions, chromium, type Page, type Route } from "playwright-core";
import { expect, onTestFinished } from "vitest";
import { CHROMIUM, checkFresh } from "./prerequisites";

const repository = fileURLToPath(new URL("../..", import.meta.url));
export const heapline = resolve(process.env.HEAPLINE_BIN ?? join(repository, "target/debug/heapline"));

export function temporaryFolder(): string {
  const folder = mkdtempSync(join(tmpdir(), "heapline-browser-"));
  onTestFinished(() => rmSync(folder, { recursive: true, force: true, maxRetries: 5 }));
  return folder;
}

async function stop(child: ChildProcess, signal: NodeJS.Signals) {
  if (child.exitCode !== null || child.signalCode !== null || child.pid === undefined) return;
  // The whole group, since the demo's game is a child of its server.
  process.kill(-child.pid, signal);
  await once(child, "exit");
}

export function launch(program: string, args: string[], env: Record<string, string> = {}) {
  if (dirname(program) === dirname(heapline)) checkFresh(program);
  const child = spawn(program, args, { cwd: repository, env: { ...process.env, ...env }, detached: true });
  onTestFinished(() => stop(child, "SIGKILL"));
  return child;
}

export interface Server {
  /** Such as `http://127.0.0.1:40123/`. */
  url: string;
  kill(): Promise<void>;
}

/** Runs `heapline` with a command that serves, on a free port unless `address` is given. */
export async function startServer(args = ["serve"], { data = temporaryFolder(), address = "127.0.0.1:0" } = {}) {
  const storage = args[0] === "open" ? [] : ["--data", data];
  const child = launch(heapline, [...args, "--listen", address, ...storage]);
  let output = "";
  const url = await new Promise<string>((found, reject) => {
    const read = (chunk: Buffer) => {
      output += chunk;
      // The server may also mention addresses that it was given, such as ClickHouse's.
      const printed = [...output.matchAll(/https?:\/\/127\.0\.0\.1:\d+(?=\D)/g)].map(([url]) => url);
      const own = printed.find((url) => !args.some((argument) => argument.startsWith(url)));
      if (own) found(`${own}/`);
    };
    child.stdout.on("data", read);
    child.stderr.on("data", read);
    child.on("exit", () => reject(new Error(`the server exited: ${output}`)));
  });
  return { url, kill: () => stop(child, "SIGKILL") } satisfies Server;
}

/** Starts puppet.rs, which is built beside `heapline`. */
export function startPuppet(server: Pick<Server, "url">, args: string[] = [], env: Record<string, string> = {}) {
  const child = launch(join(dirname(heapline), "puppet"), args, {
    HEAPLINE_URL: server.url.replace("http", "ws").slice(0, -1),
    HEAPLINE_CPU_HZ: "0",
    ...env,
  });
  const answers = createInterface(child.stdout)[Symbol.asyncIterator]();
  return {
    async tell(command: string) {
      child.stdin.write(`${command}\n`);
      const [address, time] = (await answers.next()).value.split(" ");
      return { address: BigInt(address), time: Number(time) };
    },
    async finish() {
      child.stdin.end();
      await once(child, "exit");
    },
    kill: () => stop(child, "SIGKILL"),
  };
}

const OFFLINE_FLAGS = [
  ...["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"],
  ...["--disable-component-update", "--disable-sync"],
];

// It ends with the worker.
let browser: Promise<Browser> | undefined;

/** Opens a page in a laptop-sized window. A script error or a breach of the security policy fails the test. */
export async function openPage(url: string, options: BrowserContextOptions = {}): Promise<Page> {
  browser ??= chromium.launch({ executablePath: CHROMIUM, args: OFFLINE_FLAGS });
  const context = await (await browser).newContext({ viewport: { width: 1280, height: 720 }, ...options });
  context.setDefaultTimeout(60_000);
  const bundle = process.env.HEAPLINE_BUNDLE;
  if (bundle) {
    const serve = (route: Route) => route.fulfill({ path: join(bundle, basename(route.request().url())) });
    await context.route(/\/(app\.js|app\.css|decoder\.js)$/, serve);
  }
  const page = await context.newPage();
  const errors: string[] = [];
  page.on("pageerror", (error) => errors.push(String(error)));
  page.on("console", (message) => {
    // Tests stop servers and send bad files on purpose.
    const expected = /WebSocket connection|Failed to load resource/.test(message.text());
    if (message.type() === "error" && !expected) errors.push(message.text());
  });
  onTestFinished(async () => {
    await context.close();
    expect(errors).toEqual([]);
  });
  await page.goto(url);
  return page;
}

export const flameGraph = (page: Page) => page.getByRole("application", { name: "Flame graph" });

export const tableRows = (page: Page, label = "Sites") =>
  page.getByRole("treegrid", { name: label }).getByRole("rowgroup").getByRole("row");

/** The texts of the cells of the first row that holds `text`. */
export const cellsOf = (page: Page, text: string, label = "Sites") =>
  tableRows(page, label).filter({ hasText: text }).first().getByRole("gridcell").allTextContents();

/** The figures in that row, for polling with `toEqual`. */
export const figuresOf = (page: Page, text: string, count = 2) =>
  expect.poll(async () => (await cellsOf(page, text)).slice(1, 1 + count));

export const choose = (page: Page, label: string, option: string) =>
  page.getByRole("combobox", { name: label }).selectOption({ label: option });

/** Drags across the heap chart, between two shares of its width. */
export async function dragRange(page: Page, from: number, to: number) {
  const box = await page.getByTestId("heap-chart").boundingBox();
  if (!box) throw new Error("the heap chart is not on screen");
  await page.mouse.move(box.x + box.width * from, box.y + 40);
  await page.mouse.down();
  await page.mouse.move(box.x + box.width * to, box.y + 40, { steps: 4 });
  await page.mouse.up();
}

/** Asks the server's JSON API. */
export const api = async (server: Server, route: string) => (await fetch(`${server.url}api/${route}`)).json();

export async function drop(page: Page, name: string, bytes: Buffer | string) {
  const dataTransfer = await page.evaluateHandle(
    ([name, base64]) => {
      const transfer = new DataTransfer();
      transfer.items.add(new File([Uint8Array.from(atob(base64), (letter) => letter.charCodeAt(0))], name));
      return transfer;
    },
    [name, Buffer.from(bytes).toString("base64")],
  );
  await page.dispatchEvent("body", "drop", { dataTransfer });
}

export async function download(page: Page, click: () => Promise<void>) {
  const [file] = await Promise.all([page.waitForEvent("download"), click()]);
  return { name: file.suggestedFilename(), bytes: readFileSync(await file.path()) };
}

/** Runs a command of `heapline` to its end, and gives its standard output. */
export function command(args: string[], input = "") {
  checkFresh(heapline);
  return execFileSync(heapline, args, { cwd: repository, input, stdio: "pipe", encoding: "utf8", maxBuffer: 1 << 26 });
}

/** Ports that were free a moment ago, for programs that cannot choose their own. */
export async function freePorts(count: number) {
  const probes = Array.from({ length: count }, () => createServer().listen(0, "127.0.0.1"));
  await Promise.all(probes.map((probe) => once(probe, "listening")));
  const ports = probes.map((probe) => (probe.address() as AddressInfo).port);
  await Promise.all(probes.map((probe) => once(probe.close(), "close")));
  return ports;
}

/** Opens a file from disk with no network. Asking for anything else fails the test. */
export async function openFile(name: string, content: Buffer | string) {
  const path = join(temporaryFolder(), name);
  writeFileSync(path, content);
  const page = await openPage("about:blank", { offline: true });
  const [url, asked] = [pathToFileURL(path).href, [] as string[]];
  page.on("request", (request) => asked.push(request.url()));
  page.on("websocket", (socket) => asked.push(socket.url()));
  onTestFinished(() => expect(asked.filter((other) => other !== url)).toEqual([]));
  await page.goto(url);
  return page;
}

/** Takes a web page from the Export menu, with these boxes ticked, and opens it. */
export async function exportPage(page: Page, ...boxes: string[]) {
  await page.getByRole("button", { name: "Export" }).click();
  for (const box of boxes) await page.getByLabel(box).check();
  const { name, bytes } = await download(page, () => page.getByRole("button", { name: "Web page" }).click());
  expect(bytes.length).toBeLessThan(2e6);
  return openFile(name, bytes);
}
