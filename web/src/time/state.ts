// What the time views keep in the address.
import { computed } from "@preact/signals";
import type { Range } from "../lib/range";
import { scope, scopeOf, select, selection, show } from "../state/time";
import { choiceParam, param, perRun, textParam } from "../state/url";

export const zoneSearch = textParam("timeline.q");
export const panel = choiceParam("timeline.panel", ["zones", "cpu", "allocations", "counters", "threads"]);

/** Where a zone is. Without a depth, it is the innermost one that fills the selection. */
export interface ZonePlace {
  lane: number;
  start: number;
  depth?: number;
}

const place = perRun(
  param<ZonePlace | undefined>(
    "timeline.zone",
    undefined,
    (text) => {
      const [lane, start, depth] = text.split(".").map(Number);
      return lane === undefined || start === undefined || Number.isNaN(lane + start)
        ? undefined
        : { lane, start, depth };
    },
    ({ lane, start, depth }) => [lane, start, ...(depth === undefined ? [] : [depth])].join("."),
  ),
);

/** A zone is selected for as long as the selected range begins with it. */
export const selectedZone = computed(() => (place.value?.start === selection.value?.start ? place.value : undefined));

export function selectZone(zone: ZonePlace, duration: number) {
  select({ start: zone.start, end: zone.start + Math.max(duration, 1) });
  place.set(zone);
}

export function selectRange(range: Range | undefined) {
  select(range);
  place.set(undefined);
}

/** Fills the middle of the screen with `range`, so that its neighbours stay in sight. */
export function reveal({ start, end }: Range) {
  const margin = (end - start) * 0.35;
  show({ start: start - margin, end: end + margin });
}

export function goToFrame({ startNs, durationNs }: { startNs: number; durationNs: number }) {
  const range = { start: startNs, end: startNs + Math.max(durationNs, 1) };
  selectRange(range);
  reveal(range);
}

/** The range that the panels ask about. */
export const askedScope = computed(() => scopeOf(scope.value));
