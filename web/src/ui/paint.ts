// Drawing that several canvases share.
import { memoize } from "../lib/memo";
import { hashText, originOf, shortNames } from "../lib/names";
import { type Palette, palette } from "../state/theme";
import type { Surface } from "./Canvas";

const ruler = new OffscreenCanvas(1, 1).getContext("2d");

/** The width of `text` in a canvas's default font. */
export const textWidth = memoize((text) => {
  if (!ruler) return 0;
  ruler.font = `11px ${palette.peek().sans}`;
  ruler.textRendering = "optimizeSpeed";
  return ruler.measureText(text).width;
});

/** `text`, cut with an ellipsis if it is wider than `width`; empty if next to nothing fits. */
export function fitText(text: string, width: number): string {
  const start = text.slice(0, 300);
  const full = textWidth(start);
  if (full <= width && start === text) return text;
  let letters = Math.min(Math.floor((start.length * width) / full), start.length);
  while (letters > 1 && textWidth(`${start.slice(0, letters)}…`) > width) letters--;
  return letters > 1 ? `${start.slice(0, letters)}…` : "";
}

const spellings = memoize(shortNames);

/** The most telling spelling of a function's name that fits in `width`. */
export function fitName(name: string, width: number): string {
  const stages = spellings(name);
  return stages.find((stage) => stage.length < 300 && textWidth(stage) <= width) ?? fitText(stages[2], width);
}

const RUNTIME_CRATES = new Set(["std", "core", "alloc", "hashbrown"]);

/** Around the colour wheel, without the yellows, which turn to mud when darkened. */
const HUES = [150, 172, 195, 220, 245, 268, 292, 318, 350, 22, 50];

const hueOf = memoize((name) => {
  const { crate, module } = originOf(name);
  if (!crate || RUNTIME_CRATES.has(crate))
    return { hue: 255, chroma: crate ? 0.12 : 0.4, shade: (hashText(name) % 3) - 1 };
  // The crate picks a stretch of the wheel and the module a hue in it, so one crate is not one flat colour.
  const hue = HUES[((hashText(crate) % HUES.length) + (hashText(module) % 6)) % HUES.length];
  return { hue, chroma: 1, shade: (hashText(name) % 3) - 1 };
});

/** A fill for a function, which the palette's `text` is readable on. It never changes as other names arrive. */
export function nameColour(name: string, dark: boolean): string {
  const { hue, chroma, shade } = hueOf(name);
  return `oklch(${(dark ? 0.47 : 0.85) + shade * 0.018} ${(dark ? 0.088 : 0.075) * chroma} ${hue})`;
}

/** Red for more and blue for less, the stronger the more of the box changed that way. */
export function changeColour(share: number, { dark }: Palette): string {
  const strength = Math.sqrt(Math.min(Math.abs(share), 1));
  const lightness = dark ? 0.33 + 0.15 * strength : 0.93 - 0.11 * strength;
  return `oklch(${lightness} ${0.005 + (dark ? 0.13 : 0.1) * strength} ${share > 0 ? 25 : 250})`;
}

/** Marks a stretch about which nothing is known, with a label if there is room. */
export function hatch({ context, height, colours }: Surface, left: number, right: number, label = "") {
  const width = Math.max(right - left, 2);
  context.save();
  context.beginPath();
  context.rect(left, 0, width, height);
  context.clip();
  context.beginPath();
  for (let x = left - height; x < left + width; x += 7) {
    context.moveTo(x, height);
    context.lineTo(x + height, 0);
  }
  context.strokeStyle = colours.faint;
  context.lineWidth = 1;
  context.globalAlpha = 0.4;
  context.stroke();
  context.globalAlpha = 1;
  if (label && textWidth(label) + 16 < width) {
    const x = left + (width - textWidth(label)) / 2;
    context.fillStyle = colours.panel;
    context.fillRect(x - 5, height / 2 - 9, textWidth(label) + 10, 18);
    context.fillStyle = colours.muted;
    context.textAlign = "left";
    context.fillText(label, x, height / 2);
  }
  context.restore();
}
