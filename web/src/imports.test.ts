import { readdirSync, readFileSync } from "node:fs";
import { dirname, join, relative, sep } from "node:path";
import { expect, test } from "vitest";

/** A folder imports only from itself and from earlier lines. */
const LAYERS = [
  ["generated", "lib"],
  ["net"],
  ["state"],
  ["ui"],
  ["fleet", "heap", "overview", "time"],
  ["holders", "process"],
  ["saved"],
  ["shell"],
];

const root = import.meta.dirname;
const folderOf = (path: string) => relative(root, path).split(sep)[0] ?? "";
const layerOf = (folder: string) => LAYERS.findIndex((folders) => folders.includes(folder));

test("imports run one way", () => {
  const files = readdirSync(root, { recursive: true, encoding: "utf8" }).filter((file) => /\/.*\.tsx?$/.test(file));
  const imports = files.flatMap((file) =>
    [...readFileSync(join(root, file), "utf8").matchAll(/^(?:import|\}).* "(\.[^"]*)";$/gm)].map(([, path = ""]) => ({
      file,
      from: folderOf(join(root, file)),
      to: folderOf(join(root, dirname(file), path)),
    })),
  );
  expect(imports.length).toBeGreaterThan(files.length);
  expect(imports.filter(({ from, to }) => from !== to && layerOf(to) >= layerOf(from))).toEqual([]);
});
