// Rows of spans as one line of pixels each, which is then stretched. A rectangle for each span costs many times more.
import { memoize } from "../../lib/memo";
import { rowsIn, type Spans } from "./data";
import type { Scale } from "./scale";

/** The opacities that show how much of a merged span is really occupied. */
const SHADES = [0.5, 0.72, 1];

const scratch = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
let image = new ImageData(1, 1);

/** A CSS colour's pixel, in each shade from the palest. */
export const pixelsOf = memoize((fill): Uint32Array => {
  if (!scratch) return new Uint32Array(SHADES.length);
  scratch.clearRect(0, 0, 1, 1);
  scratch.fillStyle = fill;
  scratch.fillRect(0, 0, 1, 1);
  const [red = 0, green = 0, blue = 0, alpha = 0] = scratch.getImageData(0, 0, 1, 1).data;
  return new Uint32Array(Uint8Array.from(SHADES.flatMap((shade) => [red, green, blue, alpha * shade])).buffer);
});

/** Gives the pixels of a span, in each shade, from its zone's id. */
export type Paint = readonly (Uint32Array | undefined)[];

/** For spans that have no zones: always this colour, in one shade if `shade` is given. */
export function plainPaint(fill: string, shade?: "palest" | "full"): Paint {
  const pixels = pixelsOf(fill);
  return [shade ? pixels.map(() => pixels.at(shade === "full" ? -1 : 0) ?? 0) : pixels];
}

/** All instances share their memory, so paint one before making the next. */
export class Strips {
  private readonly ratio = devicePixelRatio;
  private readonly columns: number;
  private readonly pixels: Uint32Array;

  constructor(
    private readonly scale: Scale,
    private readonly count: number,
  ) {
    this.columns = Math.max(Math.ceil(scale.width * this.ratio), 1);
    if (image.width !== this.columns || image.height < count) image = new ImageData(this.columns, count);
    this.pixels = new Uint32Array(image.data.buffer, 0, this.columns * count).fill(0);
  }

  /**
   * Draws the spans that are on screen, and returns the rows of those at least `wide` pixels wide.
   * This is the loop that panning spends its time in, so it calls nothing.
   */
  add(strip: number, spans: Spans, paint: Paint, wide = Infinity): number[] {
    const { startNs, durationNs, idleNs, zone } = spans;
    const { pixels, columns, ratio } = this;
    const [first, last] = rowsIn(spans, this.scale.range);
    const [origin, perNs, offset] = [this.scale.range.start, this.scale.pixelsPerNs * ratio, strip * columns];
    const [hasZones, hasIdle, hasDuration] = [zone.length > 0, idleNs.length > 0, durationNs.length > 0];
    const found: number[] = [];
    for (let row = first; row < last; row++) {
      const duration = hasDuration ? (durationNs[row] ?? 0) : 0;
      const from = ((startNs[row] ?? 0) - origin) * perNs;
      const to = from + duration * perNs;
      const shades = paint[hasZones ? (zone[row] ?? 0) | 0 : 0];
      if (to < 0 || !shades) continue;
      const idle = hasIdle ? (idleNs[row] ?? 0) : 0;
      const pixel = shades[idle * 3 <= duration ? 2 : idle * 3 <= duration * 2 ? 1 : 0] ?? 0;
      const left = from < 0 ? 0 : (from + 0.5) | 0;
      let right = to > columns ? columns : (to + 0.5) | 0;
      if (right - left >= wide * ratio) found.push(row);
      // A hairline parts a span from its neighbour, if it can spare one.
      if (right - left > 4 * ratio && to <= columns) right -= Math.round(ratio);
      if (right <= left) right = left < columns ? left + 1 : left;
      for (let at = offset + left; at < offset + right; at++) pixels[at] = pixel;
    }
    return found;
  }

  /** Stretches each strip over the place that `placeOf` gives it. */
  paint(context: CanvasRenderingContext2D, placeOf: (strip: number) => { top: number; height: number }) {
    const { columns, count } = this;
    if (!scratch) return;
    const { canvas } = scratch;
    if (canvas.width < columns || canvas.height < count) {
      Object.assign(canvas, { width: Math.max(canvas.width, columns), height: Math.max(canvas.height, count) });
    }
    scratch.putImageData(image, 0, 0, 0, 0, columns, count);
    context.imageSmoothingEnabled = false;
    for (let strip = 0; strip < count; strip++) {
      const { top, height } = placeOf(strip);
      context.drawImage(canvas, 0, strip, columns, 1, 0, top, columns / this.ratio, height);
    }
  }
}
