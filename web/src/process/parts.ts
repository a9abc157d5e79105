import { ResidentKind } from "../generated/heapline/v1/resident_pb";
import type { ResidentPart } from "../generated/heapline/v1/view_pb";
import { capitalise } from "../lib/format";
import type { Plain } from "../net/messages";
import type { Palette } from "../state/theme";

export type Part = Plain<ResidentPart>;

/** Lightness, chroma and hue. Neighbours in the stack differ in lightness too. */
const COLOURS: Record<ResidentKind, readonly [number, number, number]> = {
  [ResidentKind.LIVE_HEAP]: [0.66, 0.12, 175],
  [ResidentKind.ALLOCATOR_OVERHEAD]: [0.74, 0.14, 62],
  [ResidentKind.ALLOCATOR_FREE]: [0.86, 0.12, 92],
  [ResidentKind.ALLOCATOR_UNDIVIDED]: [0.78, 0.09, 75],
  [ResidentKind.ANONYMOUS_MAPPINGS]: [0.62, 0.15, 262],
  [ResidentKind.BEFORE_THE_RUN]: [0.62, 0.06, 60],
  [ResidentKind.THREAD_STACKS]: [0.76, 0.12, 345],
  [ResidentKind.FILES]: [0.79, 0.1, 220],
  [ResidentKind.SHARED_MEMORY]: [0.6, 0.15, 305],
  [ResidentKind.CODE]: [0.78, 0.1, 135],
  [ResidentKind.GLOBALS]: [0.58, 0.11, 140],
  [ResidentKind.HEAPLINE]: [0.74, 0.02, 260],
  [ResidentKind.UNEXPLAINED]: [0.6, 0.19, 22],
};

export function partColour({ name }: Part, { dark }: Palette): string {
  const [lightness, chroma, hue] = COLOURS[name] ?? COLOURS[ResidentKind.UNEXPLAINED];
  return `oklch(${dark ? lightness - 0.05 : lightness} ${chroma} ${hue})`;
}

export const partName = ({ label }: Part) => capitalise(label);
