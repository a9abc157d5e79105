// What the tests need of the machine, as in tests/prerequisites and tests/support/freshness.rs.
import { existsSync, readdirSync, readFileSync, statSync } from "node:fs";
import { delimiter, join } from "node:path";

/** The first of these programs that is installed. With none the caller skips its test, which fails in CI. */
export function findProgram(...names: string[]): string | undefined {
  const folders = [...(process.env.PATH ?? "").split(delimiter), "/usr/sbin"];
  const found = names.flatMap((name) => folders.map((folder) => join(folder, name))).find(existsSync);
  if (!found && process.env.CI) throw new Error(`no test may be skipped in CI, but ${names[0]} is not installed`);
  return found;
}

export const CHROMIUM = findProgram("chromium", "chromium-browser", "google-chrome");

function hasChanged(source: string, since: number): boolean {
  const status = statSync(source, { throwIfNoEntry: false });
  if (!status || status.mtimeMs > since) return true;
  return status.isDirectory() && readdirSync(source).some((name) => hasChanged(join(source, name), since));
}

/** Throws unless the program was built from the sources as they are now. `cargo build` lists them beside it. */
export function checkFresh(program: string) {
  const refuse = (fault: string) => new Error(`${program} ${fault}: run cargo build --workspace --bins`);
  if (![program, `${program}.d`].every(existsSync)) throw refuse("is not built");
  const [, ...escaped] = readFileSync(`${program}.d`, "utf8")
    .trim()
    .split(/(?<!\\) /);
  const built = statSync(program).mtimeMs;
  const changed = escaped.map((path) => path.replaceAll("\\ ", " ")).find((path) => hasChanged(path, built));
  if (changed) throw refuse(`is older than ${changed}`);
}
