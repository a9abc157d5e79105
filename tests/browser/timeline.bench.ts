// The time queries and the panning of the timeline, on an hour with 21.6 million zones. Needs release builds:
//   cargo build --release --workspace && cd web && HEAPLINE_BIN=../target/release/heapline npm run bench:timeline
// HEAPLINE_RECORDING names a file in which to keep the hour from one run to the next.
import { execFileSync } from "node:child_process";
import { existsSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { api, heapline, openPage, startServer, tableRows, temporaryFolder } from "./support";

const QUERY_MUST_MS = 200;
const FRAME_MUST_MS = 16;
const RANGES_PER_QUERY = 60;
const FRAMES_PER_ZOOM = 200;
const PIXELS_PER_FRAME = 24;
const ZOOM_SECONDS = [0.1, 1, 5, 30, 600];
const LONG_MS = 900_000;
/** The trace events during which the page's own code runs. */
const SCRIPT_EVENTS = new Set(["FunctionCall", "EventDispatch", "FireAnimationFrame", "TimerFire", "RunMicrotasks"]);

interface TraceEvent {
  name: string;
  pid: number;
  tid: number;
  ts: number;
  dur?: number;
  /** The same on the thread's own clock, which stands still while another process has the core. */
  tts: number;
  tdur?: number;
  args: { data?: { message?: string } };
}

async function openHour() {
  const folder = temporaryFolder();
  const recording = process.env.HEAPLINE_RECORDING ?? join(folder, "hour.heapline");
  if (!existsSync(recording)) {
    execFileSync(join(dirname(heapline), "many-zones"), [join(folder, "dump")]);
    execFileSync(heapline, ["export", join(folder, "dump"), "--format", "heapline", "-o", recording]);
  }
  const began = performance.now();
  const server = await startServer(["open", recording, "--no-open"]);
  const [run] = await api(server, "runs");
  const { zones, samples } = (await api(server, `runs/${run.id}`)).capture;
  console.log(`${zones} zones and ${samples} samples, opened in ${Math.round(performance.now() - began)} ms`);
  return { server, id: run.id as string, length: run.duration_ns as number };
}

/** Prints the times' quantiles, and returns their 95th percentile. */
function report(what: string, milliseconds: number[]): number {
  const sorted = milliseconds.toSorted((a, b) => a - b);
  const at = (share: number) => sorted[Math.ceil(sorted.length * share) - 1] ?? Number.NaN;
  console.log(`${what}: median ${at(0.5).toFixed(1)} ms, p95 ${at(0.95).toFixed(1)} ms, max ${at(1).toFixed(1)} ms`);
  return at(0.95);
}

test("queries", { timeout: LONG_MS }, async () => {
  const { server, id, length } = await openHour();
  let seed = 1;
  const random = () => {
    seed = (seed * 48_271) % 2_147_483_647;
    return seed / 2_147_483_647;
  };
  const queries = ["lanes?steps=1500", "zones?", "frames?limit=20", "counters?", "threads?", "cpu?limit=3000"];
  for (const query of [...queries, "cpu?limit=3000&shape=bottom-up&split=thread-processor"]) {
    const times = [];
    for (let count = 0; count < RANGES_PER_QUERY; count++) {
      // From one frame to the whole run, evenly on a logarithmic scale.
      const span = Math.round(16e6 * (length / 16e6) ** random());
      const from = Math.round(random() * (length - span));
      const began = performance.now();
      const response = await fetch(`${server.url}api/runs/${id}/${query}&from_ns=${from}&to_ns=${from + span}`);
      await response.arrayBuffer();
      times.push(performance.now() - began);
      expect(response.status).toBe(200);
    }
    expect.soft(report(query, times)).toBeLessThan(QUERY_MUST_MS);
  }
});

/** Runs in the page: a sideways scroll on each animation frame. Returns the share of the canvas that is inked. */
async function pan({ frames, deltaX }: { frames: number; deltaX: number }) {
  const canvas = document.querySelector("[data-testid=lanes]") as HTMLCanvasElement;
  for (let frame = 0; frame <= frames; frame++) {
    await new Promise(requestAnimationFrame);
    console.timeStamp("pan");
    canvas.dispatchEvent(new WheelEvent("wheel", { deltaX, bubbles: true, cancelable: true }));
  }
  await new Promise(requestAnimationFrame);
  const pixels = canvas.getContext("2d")?.getImageData(0, 0, canvas.width, canvas.height).data ?? [];
  let inked = 0;
  for (let alpha = 3; alpha < pixels.length; alpha += 4) if (pixels[alpha]) inked++;
  return inked / (pixels.length / 4);
}

/** The milliseconds of script between each pair of the marks that `pan` leaves: input, decoding and drawing. */
function scriptPerFrame(events: TraceEvent[], clock: "wall" | "CPU"): number[] {
  events.sort((a, b) => a.ts - b.ts);
  const marks = events.filter(({ name, args }) => name === "TimeStamp" && args.data?.message === "pan");
  const [first] = marks;
  const frames = marks.slice(1).map(() => 0);
  let [frame, counted] = [0, 0];
  for (const { name, pid, tid, ts, dur = 0, tts, tdur = 0 } of events) {
    if (!SCRIPT_EVENTS.has(name) || pid !== first?.pid || tid !== first.tid || ts + dur < first.ts) continue;
    const [start, end] = clock === "wall" ? [ts, ts + dur] : [tts, tts + tdur];
    while ((marks[frame + 1]?.ts ?? Infinity) <= ts) frame++;
    // Events nest, so only what reaches beyond the earlier ones is new.
    if (frame < frames.length) frames[frame] += Math.max(end - Math.max(start, counted), 0) / 1000;
    counted = Math.max(counted, end);
  }
  return frames;
}

test("panning", { timeout: LONG_MS }, async () => {
  const { server, id, length } = await openHour();
  for (const seconds of ZOOM_SECONDS) {
    const from = length / 1e7;
    const address = `${server.url}#v=1&run=${id}&view=timeline&zoom=${from}-${from + seconds * 1000}`;
    // Tall enough for all 25 rows of zones.
    const page = await openPage("about:blank", { viewport: { width: 1600, height: 1500 } });
    let bytes = 0;
    page.on("websocket", (socket) =>
      socket.on("framereceived", ({ payload }) => {
        bytes += payload.length;
      }),
    );
    await page.goto(address);
    await tableRows(page, "Zone statistics").first().waitFor();
    await page.getByTestId("lanes").waitFor();
    const [browser, firstScreen] = [page.context().browser(), bytes];
    await browser?.startTracing(page, { categories: ["devtools.timeline", "v8.execute"] });
    const inked = await page.evaluate(pan, { frames: FRAMES_PER_ZOOM, deltaX: PIXELS_PER_FRAME });
    const { traceEvents } = JSON.parse(String(await browser?.stopTracing()));
    const frames = scriptPerFrame(traceEvents, "CPU");
    report(`script per frame by the wall clock, ${seconds} s on screen`, scriptPerFrame(traceEvents, "wall"));
    await page.close();
    // Three screens away from the start, the lanes are full only if new data kept arriving.
    expect([frames.length, inked > 0.2, bytes > 2 * firstScreen]).toEqual([FRAMES_PER_ZOOM, true, true]);
    expect.soft(report(`CPU time of script per frame, ${seconds} s on screen`, frames)).toBeLessThan(FRAME_MUST_MS);
  }
});
