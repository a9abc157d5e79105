// Whose code is blamed. Every question about a run is asked under the same rules.
import { computed } from "@preact/signals";
import type { Scope } from "../net/messages";
import { flagParam, param } from "./url";

const NONE: readonly string[] = [];

/** Names have commas and spaces, but no line breaks. */
const patterns = (key: string) =>
  param<readonly string[]>(
    key,
    NONE,
    (text) => (text ? text.split("\n") : undefined),
    (list) => list.join("\n"),
  );

export const innermost = flagParam("innermost");
export const own = patterns("own");
export const notOwn = patterns("not-own");

/** Moves a pattern to one of the two lists, or with `undefined` takes it off both. */
export function countAsOwn(pattern: string, isOwn: boolean | undefined) {
  const patch = (list: typeof own, wanted: boolean) => {
    const next = [...list.value.filter((other) => other !== pattern), ...(isOwn === wanted ? [pattern] : [])];
    return list.patch(next.length ? next : NONE);
  };
  return { ...patch(own, true), ...patch(notOwn, false) };
}

/** `undefined` leaves it to the server. */
export const blameScope = computed((): Scope | undefined =>
  innermost.value || own.value.length || notOwn.value.length
    ? { innermost: innermost.value, own: [...own.value], notOwn: [...notOwn.value] }
    : undefined,
);
