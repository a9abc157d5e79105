// What the time views keep in the address.
import { computed } from "@preact/signals";
import type { Range } from "../lib/range";
import { scope, scopeOf, select, selection, show } from "../state/time";
import { param, perRun, textParam } from "../state/url";

export const zoneSearch = textParam("timeline.q");
export const panel = textParam("timeline.panel");

/** Where a zone is. Without a depth, it is the innermost one that fills the selection. */
export interface ZonePlace {
  lane: number;
  start: number;
  depth?: number;
}

const placeParam = (key: string) =>
  perRun(
    param<ZonePlace | undefined>(
      key,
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

const place = placeParam("timeline.zone");
const lanePlace = placeParam("timeline.thread");

/** The lane that the selected range is of, as when it is a wait. */
export const selectedLane = computed(() =>
  lanePlace.value?.start === selection.value?.start ? lanePlace.value?.lane : undefined,
);

export function selectInLane(lane: number, range: Range) {
  selectRange(range);
  lanePlace.set({ lane, start: range.start });
  if (panel.value !== "cpu") panel.set("waits");
}

/** A zone is selected for as long as the selected range begins with it. */
export const selectedZone = computed(() => (place.value?.start === selection.value?.start ? place.value : undefined));

export function selectZone(zone: ZonePlace, duration: number) {
  select({ start: zone.start, end: zone.start + Math.max(duration, 1) });
  place.set(zone);
  lanePlace.set(undefined);
}

export function selectRange(range: Range | undefined) {
  select(range);
  place.set(undefined);
  lanePlace.set(undefined);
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
