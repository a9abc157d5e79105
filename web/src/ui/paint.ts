// Drawing that several canvases share.
import { memoize } from "../lib/memo";
import { hashText, type Shown } from "../lib/names";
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

/** A short name, or as much of its end as fits in `width`. */
export function fitName(name: string, width: number): string {
  if (name.length < 300 && textWidth(name) <= width) return name;
  const last = name.split(/::(?!\{)/).at(-1) ?? name;
  if (last === name || last.length >= 300 || textWidth(`…${last}`) > width) return fitText(last, width);
  // Guessed from the mean letter, since measuring each length in turn would slow a full flame graph.
  const end = name.slice(-299);
  const letters = Math.floor((end.length * width) / textWidth(end)) - 2;
  const cut = `…${end.slice(-Math.max(letters, last.length))}`;
  return textWidth(cut) <= width ? cut : `…${last}`;
}

/** Around the colour wheel, without the yellows, which turn to mud when darkened. */
const HUES = [150, 172, 195, 220, 245, 268, 292, 318, 350, 22, 50];

const hashOf = memoize(hashText);

/** A fill for a function, which the palette's `text` is readable on. */
export function nameColour({ function: name, shortName, crateName, runtime }: Shown, dark: boolean): string {
  // The crate picks a stretch of the wheel and the type or module a hue in it, so one crate is not one flat colour.
  const step = (hashOf(crateName) % HUES.length) + (hashOf(shortName.split("::", 1)[0] ?? "") % 6);
  const [hue, chroma] = runtime ? [255, 0.12] : [HUES[step % HUES.length], 1];
  const shade = (hashOf(name) % 3) - 1;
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
