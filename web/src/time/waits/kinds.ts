import { WaitKind } from "../../generated/heapline/v1/wait_pb";
import type { Palette } from "../../state/theme";

/** The kinds that a thread waits in by choice have next to no colour, so that the others stand out. */
const KINDS: Record<WaitKind, { label: string; hue: number; chroma: number }> = {
  [WaitKind.LOCK]: { label: "lock", hue: 25, chroma: 0.13 },
  [WaitKind.FILE]: { label: "file", hue: 300, chroma: 0.09 },
  [WaitKind.SOCKET]: { label: "socket", hue: 235, chroma: 0.05 },
  [WaitKind.PAGE_FAULT]: { label: "page fault", hue: 340, chroma: 0.11 },
  [WaitKind.RUNNABLE]: { label: "runnable", hue: 80, chroma: 0.12 },
  [WaitKind.CONDITION]: { label: "condition", hue: 170, chroma: 0.025 },
  [WaitKind.SLEEP]: { label: "sleep", hue: 260, chroma: 0.008 },
  [WaitKind.PROFILER]: { label: "profiler", hue: 130, chroma: 0.1 },
  [WaitKind.OTHER]: { label: "other", hue: 60, chroma: 0.025 },
};

/** A later server may know more kinds. */
const describe = (kind: WaitKind) => KINDS[kind] ?? KINDS[WaitKind.OTHER];

export const kindLabel = (kind: WaitKind) => describe(kind).label;

export const kindOfLabel = (label: string) =>
  Object.keys(KINDS)
    .map((kind) => Number(kind) as WaitKind)
    .find((kind) => kindLabel(kind) === label);

/** A fill that the palette's `text` is readable on. */
export function kindColour(kind: WaitKind, { dark }: Palette): string {
  const { hue, chroma } = describe(kind);
  return `oklch(${dark ? 0.33 + chroma * 1.4 : 0.925 - chroma} ${chroma} ${hue})`;
}

/** What the other thread did to end such a wait. */
export const endedBy = (kind: WaitKind) => (kind === WaitKind.LOCK ? "Held by" : "Signalled by");
