// The certificates and the proxy's settings are taken from the manual's own text.
import { execFileSync } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { connect } from "node:net";
import { join } from "node:path";
import type { Page } from "playwright-core";
import { expect, test } from "vitest";
import { findProgram } from "./prerequisites";
import {
  download,
  drop,
  figuresOf,
  freePorts,
  launch,
  openPage,
  startPuppet,
  startServer,
  temporaryFolder,
} from "./support";

const [NGINX, OPENSSL] = [findProgram("nginx"), findProgram("openssl")];
const TOKENS = ["--token", "token-for-reading-and-sending", "--ingest-token", "token-only-for-sending"] as const;
const MANUAL = readFileSync(new URL("../../docs/deploy.md", import.meta.url), "utf8");

function example(text: string): string {
  const found = MANUAL.split("```").find((block, index) => index % 2 && block.includes(text));
  if (!found) throw new Error(`the manual has no example with ${text}`);
  return found.slice(found.indexOf("\n"));
}

function makeCertificates() {
  const folder = temporaryFolder();
  const script = example("openssl req").replace("DNS:profiler.example.com", "IP:127.0.0.1");
  execFileSync("sh", ["-ec", script], { cwd: folder, stdio: "pipe" });
  return { authority: join(folder, "ca.pem"), chain: join(folder, "chain.pem"), key: join(folder, "key.pem") };
}

async function startNginx(port: number, server: string) {
  const folder = temporaryFolder();
  const paths = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map((use) => `${use}_temp_path ${folder};`);
  const config = `daemon off; master_process off; pid ${folder}/pid; events {}
    http { access_log off; ${paths.join(" ")} server { ${server} } }`;
  writeFileSync(join(folder, "nginx.conf"), config);
  launch(NGINX ?? "", ["-p", folder, "-e", "stderr", "-c", "nginx.conf"]);
  const isUp = () =>
    new Promise((answer) => {
      const socket = connect(port, "127.0.0.1", () => answer(Boolean(socket.end()))).on("error", () => answer(false));
    });
  await expect.poll(isUp).toBe(true);
}

/** Signs in, watches a program that sends to the same address, and takes files out and in. */
async function useDashboard(url: string, authority: string): Promise<Page> {
  const environment = { HEAPLINE_TOKEN: TOKENS[3], HEAPLINE_CA_FILE: authority };
  const puppet = startPuppet({ url: url.replace(/\/?$/, "/") }, [], environment);
  await puppet.tell("leak 100 planted");
  const page = await openPage(`${url}#v=1&q=plant`, { ignoreHTTPSErrors: true });
  await page.getByLabel("Token").fill(TOKENS[1]);
  await Promise.all([page.waitForEvent("load"), page.keyboard.press("Enter")]);
  await figuresOf(page, "plant_leak").toEqual(["100 B", "1"]);
  await puppet.tell("leak 20 planted");
  await figuresOf(page, "plant_leak").toEqual(["120 B", "2"]);
  expect(page.url()).toContain("q=plant");
  expect(await page.context().cookies()).toMatchObject([{ httpOnly: true, secure: true }]);

  const saved = await download(page, () => page.getByRole("link", { name: "Save" }).click());
  await drop(page, saved.name, saved.bytes);
  await page.getByText("Incomplete").waitFor();
  await figuresOf(page, "plant_leak").toEqual(["120 B", "2"]);
  return page;
}

test.skipIf(!OPENSSL)("the dashboard and a program use a server's own TLS", async () => {
  const { authority, chain, key } = makeCertificates();
  const server = await startServer(["serve", ...TOKENS, "--tls-cert", chain, "--tls-key", key]);
  const page = await useDashboard(server.url, authority);
  await page.getByRole("button", { name: "Sign out" }).click();
  await page.getByRole("heading", { name: "Sign in to Heapline" }).waitFor();
});

test.skipIf(!NGINX || !OPENSSL).each([
  ["keeps", ""],
  ["takes off", "/"],
])("they use nginx, which ends TLS and %s the prefix", async (_, slash) => {
  const { authority, chain, key } = makeCertificates();
  const [port = 0] = await freePorts(1);
  const url = `https://127.0.0.1:${port}/heapline`;
  const server = await startServer(["serve", ...TOKENS, "--public-url", `${url}/`]);
  const location = example("proxy_pass").replace("http://127.0.0.1:7117", server.url.slice(0, -1) + slash);
  const tls = `listen 127.0.0.1:${port} ssl http2; ssl_certificate ${chain}; ssl_certificate_key ${key};`;
  await startNginx(port, tls + location);
  const page = await useDashboard(url, authority);

  await page.getByRole("button", { name: "Export" }).click();
  const svg = await download(page, () => page.getByRole("button", { name: "Flame graph (SVG) live bytes" }).click());
  expect(svg.bytes.toString()).toContain("plant_leak (120 B");
  // nginx refuses more than a megabyte unless it is told otherwise.
  await drop(page, "large.folded", `main;in_large;${"x".repeat(1100)} 1\n`.repeat(1000));
  await page.getByText("in_large").first().waitFor();
  await server.kill();
  await page.getByRole("link", { name: "Save" }).click();
  await page.getByText("Could not save: the server does not answer its proxy").waitFor();
});
