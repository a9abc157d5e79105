import { memoize } from "../lib/memo";
import { hashText } from "../lib/names";
import type { Palette } from "../state/theme";

/** Hues that are easy to tell apart, without the red that marks collector pauses. */
const HUES = [60, 95, 130, 160, 190, 220, 250, 280, 310, 340];

const tones = memoize((key) => {
  const [theme, colour = ""] = key.split(" ", 2);
  const [lightness, chroma] = theme === "dark" ? [0.53, 0.1] : [0.83, 0.095];
  // The program's own colour keeps its hue, at a lightness that text is readable on.
  if (colour.startsWith("#")) return `oklch(from ${colour} ${lightness} min(c, 0.14) h)`;
  const hash = Number(colour);
  return `oklch(${lightness + (((hash >>> 8) % 3) - 1) * 0.025} ${chroma} ${HUES[hash % HUES.length]})`;
});

/** A zone's fill, which the palette's `text` is readable on. */
export function zoneColour(zone: { name: string; colour?: number; gcPause: boolean }, { dark }: Palette): string {
  const own = zone.colour ?? (zone.gcPause ? 0xff3030 : undefined);
  const colour = own === undefined ? hashText(zone.name) : `#${(own & 0xffffff).toString(16).padStart(6, "0")}`;
  return tones(`${dark ? "dark" : "light"} ${colour}`);
}
