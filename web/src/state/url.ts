// The view lives in the address's fragment, so reloading or sharing reproduces it. Defaults are left out
// and unknown keys are kept.
import { computed, signal } from "@preact/signals";

const VERSION = "1";

/** New values by key; `undefined` removes a key. */
export type Patch = Record<string, string | undefined>;

/** "push" is for a committed choice, "replace" for steps such as typing or zooming. */
export type Step = "push" | "replace";

function read(): Patch {
  const { v: _version, ...values } = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  return values;
}

const values = signal(read());
let pendingWrite: ReturnType<typeof setTimeout> | undefined;
let pendingPush = false;

/** The address of the present view with `patch` applied. */
export function linkTo(patch: Patch): string {
  const entries = Object.entries({ ...values.value, ...patch }).filter(
    (entry): entry is [string, string] => entry[1] !== undefined,
  );
  return entries.length ? `#${new URLSearchParams([["v", VERSION], ...entries])}` : "#";
}

function write() {
  clearTimeout(pendingWrite);
  const link = linkTo({});
  if (link !== (location.hash || "#")) history[pendingPush ? "pushState" : "replaceState"](null, "", link);
  pendingPush = false;
}

/** Changes made in one go become one history entry. */
export function navigate(patch: Patch, step: Step = "push") {
  values.value = { ...values.peek(), ...patch };
  clearTimeout(pendingWrite);
  pendingPush ||= step === "push";
  if (pendingPush) queueMicrotask(write);
  // Browsers limit how often the address may change.
  else pendingWrite = setTimeout(write, 150);
}

addEventListener("hashchange", () => {
  clearTimeout(pendingWrite);
  values.value = read();
});

/** One key of the address. Reading `value` subscribes, as with a signal. */
interface Param<T> {
  readonly value: T;
  set(value: T, step?: Step): void;
  /** For changing several keys at once through `navigate` or `linkTo`. */
  patch(value: T): Patch;
}

/** `parse` gives `undefined` for text that it does not understand, which then means `fallback`. */
export function param<T>(
  key: string,
  fallback: T,
  parse: (text: string) => T | undefined,
  print: (value: NonNullable<T>) => string = String,
): Param<T> {
  const text = computed(() => values.value[key]);
  const parsed = computed(() => (text.value === undefined ? fallback : (parse(text.value) ?? fallback)));
  const patch = (value: T) => ({ [key]: value === fallback || value == null ? undefined : print(value) });
  return {
    get value() {
      return parsed.value;
    },
    set: (value, step) => navigate(patch(value), step),
    patch,
  };
}

export const textParam = (key: string) => param(key, "", (text) => text);

export const flagParam = (key: string) =>
  param<boolean>(
    key,
    false,
    (text) => text === "1",
    () => "1",
  );

export const numberParam = <T extends number | undefined>(key: string, fallback: T) =>
  param<number | T>(key, fallback, (text) => (text && Number.isFinite(Number(text)) ? Number(text) : undefined));

/** The first choice is the default. */
export const choiceParam = <const T extends string>(key: string, choices: readonly [T, ...T[]]) =>
  param<T>(key, choices[0], (text) => choices.find((choice) => choice === text));

/** Removes every key but those that `stays` accepts. */
export const clearPatch = (stays: (key: string) => boolean): Patch =>
  Object.fromEntries(Object.keys(values.peek()).flatMap((key) => (stays(key) ? [] : [[key, undefined]])));

/** Removes every key that means nothing in another run. */
export const leaveRunPatch: Patch = {};

/** Marks a key as belonging to one run, like a time or a site's id. */
export function perRun<T>(marked: Param<T>): Param<T> {
  for (const key in marked.patch(marked.value)) leaveRunPatch[key] = undefined;
  return marked;
}
