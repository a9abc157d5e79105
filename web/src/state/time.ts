// The one selected range and the one stretch of time on screen, which every panel shares. Times are whole
// nanoseconds.

import { computed, signal } from "@preact/signals";
import { type Range, scaleAround, slideInto, span } from "../lib/range";
import type { Scope } from "../net/messages";
import { currentRun, isSaved } from "./runs";
import { navigate, numberParam, type Patch, param, perRun, type Step } from "./url";

const NARROWEST_NS = 200;
/** A young live run is drawn from the left at this scale, so that it does not race across the screen. */
const YOUNG_RUN_NS = 10e9;

/** In milliseconds, to the nanosecond. */
function rangeParam(key: string) {
  const parse = (text: string) => {
    const [start = 0, end = 0] = text.split("-").map((part) => Math.round(Number(part) * 1e6));
    return end > start && end < 2 ** 63 ? { start, end } : undefined;
  };
  const print = ({ start, end }: Range) => `${Math.round(start) / 1e6}-${Math.round(end) / 1e6}`;
  return perRun(param<Range | undefined>(key, undefined, parse, print));
}

/** A moment of the run; the address has it in milliseconds. */
export function momentParam(key: string) {
  const parse = (text: string) => (/^\d{1,10}(\.\d+)?$/.test(text) ? Math.round(Number(text) * 1e6) : undefined);
  return perRun(param<number | undefined>(key, undefined, parse, (ns) => String(Math.round(ns) / 1e6)));
}

const selected = rangeParam("range");
const zoomed = rangeParam("zoom");
const pausedParam = momentParam("paused");
const dragged = signal<Range | undefined>(undefined);
/** The pause came with a selection, so it ends with it. */
let pausedBySelecting = false;

/** Frames are coloured against this rate. */
export const targetFps = numberParam("fps", 60);

/** While following, show only this many of the latest seconds; 0 for the whole run. */
export const followedSeconds = numberParam("last", 0);

/** Where the views stop, in nanoseconds, although recording goes on. */
export const pausedAt = computed(() => pausedParam.value);

/** Makes the views answer for the run up to this moment, or without one for all of it. */
export const untilPatch = (ns: number | undefined) => ({
  ...selected.patch(undefined),
  ...zoomed.patch(undefined),
  ...pausedParam.patch(ns),
});

/** Whether the views move on with the running program. */
export const following = computed(() => currentRun.value?.live === true && pausedAt.value === undefined);

const end = computed(() => Math.min(pausedAt.value ?? Infinity, currentRun.value?.durationNs ?? 0));

/** On an exported page, the part of the run that it has. */
export const savedRange = signal<Range | undefined>(undefined);

/** All that the views may show: the run so far, or up to the pause. */
export const extent = computed<Range>(() => ({ start: 0, end: end.value }));

/** The selected range, also while it is being dragged. */
export const selection = computed(() => dragged.value ?? selected.value);

/** What figures are about: the selection, or the run up to the pause. `undefined` means all of it, as it grows. */
export const scope = computed(
  () => savedRange.value ?? selection.value ?? (pausedAt.value === undefined ? undefined : extent.value),
);

const bounds = computed(() => ({ start: 0, end: Math.max(end.value, currentRun.value?.live ? YOUNG_RUN_NS : 1) }));

/** The stretch on screen. */
export const visible = computed<Range>(() => {
  if (isSaved()) return savedRange.value ?? { start: 0, end: Math.max(extent.value.end, 1) };
  const { end } = bounds.value;
  // A link from a longer run may point past the end of this one.
  if (zoomed.value) return zoomed.value.start < end ? zoomed.value : slideInto(zoomed.value, bounds.value);
  const length = currentRun.value?.live && followedSeconds.value > 0 ? Math.round(followedSeconds.value * 1e9) : end;
  return { start: Math.max(end - length, 0), end };
});

export const isZoomed = computed(() => zoomed.value !== undefined);

const pausePatch = () => (following.peek() ? pausedParam.patch(end.peek()) : {});

export function pause() {
  pausedBySelecting = false;
  navigate(pausePatch());
}

export function resume() {
  dragged.value = undefined;
  navigate(untilPatch(undefined));
}

/** For a link that selects `range`, and zooms to it if `closeUp`. */
export function selectionPatch(range: Range, closeUp = false): Patch {
  const middle = (range.start + range.end) / 2;
  const pauseAt = currentRun.peek()?.live ? Math.max(end.peek(), range.end) : undefined;
  const around = slideInto(scaleAround(range, middle, 3), {
    start: 0,
    end: pauseAt ?? Math.max(end.peek(), range.end),
  });
  return { ...pausedParam.patch(pauseAt), ...selected.patch(range), ...zoomed.patch(closeUp ? around : undefined) };
}

/** Shows a selection in the making; `select` commits it. */
export function previewSelection(range: Range) {
  if (following.peek()) {
    pausedBySelecting = true;
    navigate(pausePatch(), "replace");
  }
  dragged.value = { start: Math.round(range.start), end: Math.round(range.end) };
}

/** Selecting stops following the present; deselecting goes back to it. */
export function select(range: Range | undefined, step: Step = "push") {
  if (range) pausedBySelecting ||= following.peek();
  const follow = !range && pausedBySelecting && !zoomed.value;
  navigate({ ...(range && pausePatch()), ...(follow && pausedParam.patch(undefined)), ...selected.patch(range) }, step);
  if (!range) pausedBySelecting = false;
  dragged.value = undefined;
}

/** Puts `range` on screen, or the whole run. */
export function show(range: Range | undefined) {
  if (range && span(range) < NARROWEST_NS) range = { start: range.start, end: range.start + NARROWEST_NS };
  if (!range || span(range) >= span(bounds.peek())) return zoomed.set(undefined, "replace");
  navigate({ ...pausePatch(), ...zoomed.patch(slideInto(range, bounds.peek())) }, "replace");
}

/** The time under the pointer or the keyboard's cursor, which the keys zoom around. */
export const pointedTime = signal<number | undefined>(undefined);

/** A factor below 1 zooms in. */
export function zoom(factor: number, anchor = pointedTime.peek()) {
  const range = visible.peek();
  const around = selection.peek() ?? slideInto(range, extent.peek());
  if (factor < 1 && span(range) <= NARROWEST_NS) return;
  show(scaleAround(range, anchor ?? (around.start + around.end) / 2, factor));
}

/** Moves by a share of the screen; positive is later. */
export function pan(share: number) {
  const range = visible.peek();
  show({ start: range.start + span(range) * share, end: range.end + span(range) * share });
}

/** Fills the screen with `range` and a margin. */
export function zoomTo(range = selection.peek()) {
  show(range && scaleAround(range, (range.start + range.end) / 2, 1.2));
}

/** A range as the server takes it. */
export const scopeOf = (range: Range | undefined): Scope | undefined =>
  range && { fromNs: Math.round(range.start), toNs: Math.round(range.end) };
