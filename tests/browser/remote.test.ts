import { spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import { createServer, type IncomingMessage, request } from "node:http";
import { type AddressInfo, connect } from "node:net";
import { join } from "node:path";
import type { Page } from "playwright-core";
import { expect, onTestFinished, test } from "vitest";
import { findProgram } from "./prerequisites";
import {
  api,
  cellsOf,
  choose,
  drop,
  freePorts,
  openPage,
  startPuppet,
  startServer,
  tableRows,
  temporaryFolder,
} from "./support";

const TOKEN = "token-for-reading-and-sending";
const CLICKHOUSE = findProgram("clickhouse-server");

/** A reverse proxy that takes `/tools/heapline` off each path and puts in the server's own host name. */
async function startProxy() {
  const upstream = { host: "127.0.0.1", port: 0 };
  const rewrite = ({ url = "", headers }: IncomingMessage) => ({
    path: url.startsWith("/tools/heapline/") ? url.slice("/tools/heapline".length) : "/outside-the-prefix",
    headers: { ...headers, host: `${upstream.host}:${upstream.port}` },
  });
  const proxy = createServer((asked, answer) => {
    const forwarded = request({ ...upstream, ...rewrite(asked), method: asked.method }, (response) =>
      response.pipe(answer.writeHead(response.statusCode ?? 502, response.headers)),
    );
    asked.pipe(forwarded.on("error", () => answer.destroy()));
  });
  proxy.on("upgrade", (asked, client) => {
    const { path, headers } = rewrite(asked);
    const server = connect(upstream).on("error", () => client.destroy());
    const lines = Object.entries(headers).map(([name, value]) => `${name}: ${value}\r\n`);
    server.write(`GET ${path} HTTP/1.1\r\n${lines.join("")}\r\n`);
    server.pipe(client.on("error", () => server.destroy())).pipe(server);
  });
  await once(proxy.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void proxy.close());
  return { upstream, url: `http://127.0.0.1:${(proxy.address() as AddressInfo).port}/tools/heapline/` };
}

/** The nodes of the cluster `shards`. */
async function startClickHouse(program: string, shards = 1) {
  const ports = await freePorts(2 * shards);
  const shard = (port: number) => `<shard><replica><host>127.0.0.1</host><port>${port}</port></replica></shard>`;
  const clusters = `<shards>${ports.slice(shards).map(shard).join("")}</shards>`;
  const template = readFileSync(new URL("../support/clickhouse.xml", import.meta.url), "utf8");
  const nodes = ports.slice(0, shards).map((http, index) => {
    const folder = temporaryFolder();
    const words: Record<string, unknown> = { http, native: ports[shards + index], folder, clusters };
    const config = join(folder, "config.xml");
    writeFileSync(
      config,
      template.replace(/{(\w+)}/g, (_, word) => String(words[word])),
    );
    return spawn(program, [`--config-file=${config}`], { stdio: "ignore" });
  });
  const signal = (name: NodeJS.Signals) => nodes.forEach((node) => void node.kill(name));
  const kill = () => signal("SIGKILL");
  onTestFinished(kill);
  const [url = "", ...others] = ports.slice(0, shards).map((http) => `http://127.0.0.1:${http}`);
  return { url, others, signal, kill };
}

test("a viewer signs in behind a proxy's prefix, and the token stays out of the page", async () => {
  const proxy = await startProxy();
  const server = await startServer(["serve", "--token", TOKEN, "--ingest-token", "send", "--public-url", proxy.url]);
  proxy.upstream.port = Number(new URL(server.url).port);
  await startPuppet({ ...server, url: proxy.url }, [], { HEAPLINE_TOKEN: "send" }).tell("leak 4096 planted");

  const page = await openPage(`${proxy.url}#v=1&q=plant`);
  const signIn = async (token: string) => {
    await page.getByLabel("Token").fill(token);
    await page.keyboard.press("Enter");
  };
  await signIn("wrong");
  await page.getByText("That is not this server's token.").waitFor();
  await signIn("send");
  await page.getByText("This token only lets programs send").waitFor();
  await signIn(` ${TOKEN} `);
  await expect.poll(() => cellsOf(page, "plant_leak").catch(() => [])).toContain("4.00 KiB");
  expect(page.url()).toContain("q=plant");
  const kept = await page.evaluate(() =>
    JSON.stringify([location.href, document.cookie, localStorage, sessionStorage]),
  );
  expect(kept).not.toContain(TOKEN);
  expect(await page.context().cookies()).toMatchObject([{ httpOnly: true, path: "/tools/heapline" }]);

  await page.getByRole("button", { name: "Sign out" }).click();
  await page.getByRole("heading", { name: "Sign in to Heapline" }).waitFor();
});

async function signedInTabs(url: string) {
  const first = await openPage(url);
  await first.getByLabel("Token").fill(TOKEN);
  await Promise.all([first.waitForEvent("load"), first.keyboard.press("Enter")]);
  const second = await first.context().newPage();
  const [socket] = await Promise.all([second.waitForEvent("websocket"), second.goto(url)]);
  await second.getByText("Waiting for a program").waitFor();
  const cookie = (await first.context().cookies()).map(({ name, value }) => `${name}=${value}`).join("; ");
  const status = async () => (await fetch(`${url}api/runs`, { headers: { cookie } })).status;
  expect(await status()).toBe(200);
  return { first, second, socket, status };
}

const signInPage = (page: Page) => page.getByRole("heading", { name: "Sign in to Heapline" }).waitFor();

test("signing out cuts off every tab and ends that cookie, and no other browser's", async () => {
  const server = await startServer(["serve", "--token", TOKEN]);
  const [leaving, staying] = [await signedInTabs(server.url), await signedInTabs(server.url)];
  await leaving.first.getByRole("button", { name: "Sign out" }).click();
  await Promise.all([leaving.first, leaving.second].map(signInPage));
  await expect.poll(() => leaving.socket.isClosed()).toBe(true);
  expect([await leaving.status(), await staying.status(), staying.socket.isClosed()]).toEqual([401, 200, false]);
});

test("signing out while the server is down is finished when it returns", async () => {
  const [args, data] = [["serve", "--token", TOKEN], temporaryFolder()];
  const server = await startServer(args, { data });
  const [leaving, staying] = [await signedInTabs(server.url), await signedInTabs(server.url)];
  await server.kill();
  await leaving.first.getByRole("button", { name: "Sign out" }).click();
  await leaving.first.getByText("signing out is not finished").waitFor();
  await signInPage(leaving.second);
  await Promise.all([leaving.first.close(), leaving.second.close()]);

  await startServer(args, { data, address: new URL(server.url).host });
  const later = await leaving.first.context().newPage();
  await later.goto(server.url);
  await signInPage(later);
  await expect.poll(leaving.status).toBe(401);
  expect(await staying.status()).toBe(200);
});

test.skipIf(!CLICKHOUSE)("the Fleet page sums two servers, compares versions and leads to an outlier", async () => {
  const clickhouse = await startClickHouse(CLICKHOUSE ?? "");
  const start = () => startServer(["serve", "--clickhouse", clickhouse.url, "--rollup-interval", "500ms"]);
  const [near, far] = await Promise.all([start(), start()]);
  const plan = [
    [near, "1.0", 1024],
    [near, "1.0", 1024],
    [far, "1.0", 10_240],
    [near, "<b>2</b>", 6144],
  ] as const;
  for (const [server, version, bytes] of plan) {
    await startPuppet(server, [], { HEAPLINE_APP_VERSION: version }).tell(`leak ${bytes} planted`);
  }

  const page = await openPage(near.url);
  await page.getByRole("button", { name: "Fleet" }).click();
  const figures = (table: string) => expect.poll(async () => (await cellsOf(page, "plant_leak", table)).slice(1, 4));
  await figures("Sites").toEqual(["18.0 KiB", "10.0 KiB", "4"]);
  await tableRows(page).first().click();
  await page.getByRole("list", { name: "Call stack" }).getByText("puppet::main").waitFor();
  await choose(page, "Compare with", "1.0");
  await figures("Changes").toEqual(["4.00 KiB", "6.00 KiB", "+2.00 KiB"]);
  await page.getByRole("columnheader", { name: "<b>2</b>" }).waitFor();
  await choose(page, "Version", "All");

  await page.getByRole("list", { name: "Outliers" }).getByRole("link", { name: "10.0 KiB" }).click();
  await expect.poll(() => cellsOf(page, "plant_leak").catch(() => [])).toContain("10.0 KiB");
  expect(page.url()).toContain(far.url);

  clickhouse.kill();
  await page.getByRole("button", { name: "Fleet" }).click();
  await page.getByText(/rollups? of this server waiting/).waitFor();
  await drop(page, "dropped.folded", "main;from_the_file 7\n");
  await page.getByText("from_the_file").first().waitFor();
});

test.skipIf(!CLICKHOUSE)("a rolling deploy on two shards shows no regression, and no stale figure", async () => {
  const clickhouse = await startClickHouse(CLICKHOUSE ?? "", 2);
  const cluster = ["--clickhouse-cluster", "shards", "--clickhouse-node", clickhouse.others.join()];
  const server = await startServer(["serve", "--clickhouse", clickhouse.url, ...cluster, "--rollup-interval", "300ms"]);
  const start = async (version: string, region: string) => {
    const puppet = startPuppet(server, [], { HEAPLINE_APP_VERSION: version, HEAPLINE_LABELS: `region=${region}` });
    await puppet.tell("cache 12582912 held");
    return puppet;
  };
  const [old] = await Promise.all([start("1.0", "eu"), start("1.0", "us"), start("2.0", "us")]);
  const fleet = (field: string) => expect.poll(async () => (await api(server, "fleet?app=puppet"))[field]);
  await fleet("live_bytes").toBe(3 * 12_582_912);
  await old.tell("evict");
  await old.finish();
  await fleet("running").toBe(2);

  const page = await openPage(`${server.url}#v=1&page=fleet`);
  const total = page.locator(".fleet-total");
  await expect.poll(() => total.textContent()).toBe("24.0 MiB");
  await page.getByRole("list", { name: "Ended, and not counted" }).getByText("region=eu").waitFor();
  await choose(page, "Compare with", "1.0");
  const changes = page.getByRole("treegrid", { name: "Changes" });
  await expect.poll(() => changes.textContent()).toMatch(/12\.0 MiB\s*12\.0 MiB/);
  expect(await changes.textContent()).not.toContain("fill_cache");
  await choose(page, "Version", "All");

  await choose(page, "Label", "region=eu");
  await expect.poll(() => total.textContent()).toBe("12.0 MiB");
  await choose(page, "Label", "region=us");
  await expect.poll(() => total.textContent()).toBe("24.0 MiB");

  clickhouse.signal("SIGSTOP");
  await choose(page, "Version", "2.0");
  await page.getByText("Asking ClickHouse").waitFor();
  expect(await total.count()).toBe(0);
  clickhouse.signal("SIGCONT");
  await expect.poll(() => total.textContent()).toBe("12.0 MiB");
});
