import { type Range, span } from "../../lib/range";

/** Maps times to pixels. */
export class Scale {
  readonly pixelsPerNs: number;

  constructor(
    readonly range: Range,
    readonly width: number,
  ) {
    this.pixelsPerNs = width / span(range);
  }

  /** Kept near the canvas, since drawing loses precision far outside it. */
  x(time: number): number {
    return Math.min(Math.max((time - this.range.start) * this.pixelsPerNs, -4), this.width + 4);
  }
}

/** Rectangles of one height, collected by fill, because changing the fill costs more than drawing. */
export class Boxes {
  private readonly byFill = new Map<string, number[][]>();
  private readonly ratio = devicePixelRatio;

  /** `density` from 0 to 1 shows how much of the box is really occupied. A box that touches its like joins it. */
  add(fill: string, density: number, left: number, right: number, top: number) {
    // Whole pixels draw faster, and thin boxes side by side make no moiré.
    left = Math.round(left * this.ratio) / this.ratio;
    right = Math.max(Math.round(right * this.ratio) / this.ratio, left + 1);
    let shades = this.byFill.get(fill);
    if (!shades) {
      shades = SHADES.map(() => []);
      this.byFill.set(fill, shades);
    }
    const boxes = shades[shadeOf(density)] ?? [];
    const last = boxes.length - 3;
    if (last >= 0 && boxes[last + 2] === top && left - (boxes[last + 1] ?? 0) < 0.25) boxes[last + 1] = right;
    else boxes.push(left, right, top);
  }

  paint(context: CanvasRenderingContext2D, height: number) {
    for (const [fill, shades] of this.byFill) {
      context.fillStyle = fill;
      shades.forEach((boxes, shade) => {
        context.globalAlpha = SHADES[shade] ?? 1;
        for (let at = 0; at < boxes.length; at += 3) {
          const left = boxes[at] ?? 0;
          context.fillRect(left, boxes[at + 2] ?? 0, (boxes[at + 1] ?? 0) - left, height);
        }
      });
    }
    context.globalAlpha = 1;
  }
}

export const SHADES = [0.5, 0.72, 1];

export const shadeOf = (density: number) => Math.min(Math.floor(density * SHADES.length), SHADES.length - 1);
