import { fileURLToPath } from "node:url";
import { defineConfig } from "vitest/config";

const here = (path: string) => fileURLToPath(new URL(path, import.meta.url));
const server = { target: "http://127.0.0.1:7117", ws: true };

const inChromium = (name: string, files: string, maxWorkers = 1) => ({
  // These files live outside this package, so they are told where its libraries are.
  resolve: { alias: { "playwright-core": here("node_modules/playwright-core/index.mjs") } },
  test: {
    name,
    dir: here("../tests/browser"),
    include: [files],
    setupFiles: [here("../tests/browser/setup.ts")],
    maxWorkers,
    // A worker keeps its browser from file to file.
    isolate: false,
    testTimeout: 180_000,
    hookTimeout: 60_000,
    expect: { poll: { timeout: 60_000, interval: 50 } },
  },
});

export default defineConfig({
  // Relative addresses let the dashboard work under a reverse proxy's path prefix.
  base: "./",
  build: {
    outDir: "../server/web-dist",
    emptyOutDir: true,
    // A strict content security policy forbids inlined assets.
    assetsInlineLimit: 0,
    modulePreload: false,
    // The bundle is committed, so its file names stay the same from build to build.
    rolldownOptions: { output: { entryFileNames: "app.js", assetFileNames: "app[extname]" } },
  },
  worker: { format: "es", rolldownOptions: { output: { entryFileNames: "decoder.js" } } },
  server: { proxy: { "/api": server, "/session": server, "/view": server } },
  test: {
    projects: [
      { test: { name: "unit", include: ["src/**/*.test.ts"] } },
      inChromium("browser", "*.test.ts", 2),
      inChromium("latency", "latency.bench.ts"),
      inChromium("large-heap", "large-heap.bench.ts"),
      inChromium("timeline", "timeline.bench.ts"),
    ],
  },
});
