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

/** Draws rectangles between whole pixels, and joins each to the one before if that is its like. Calls cost the most. */
export class Bars {
  private left = 0;
  private right = 0;
  private top = 0;
  private bottom = 0;

  constructor(private readonly context: CanvasRenderingContext2D) {}

  add(left: number, right: number, top: number, bottom: number) {
    const from = Math.round(left);
    const above = Math.round(top);
    const below = Math.round(bottom);
    if (from > this.right || from < this.left || above !== this.top || below !== this.bottom) {
      this.flush();
      this.left = this.right = from;
      this.top = above;
      this.bottom = below;
    }
    this.right = Math.max(Math.round(right), from + 1, this.right);
  }

  /** Draws the last rectangle, in the context's present fill. */
  flush() {
    this.context.fillRect(this.left, this.top, this.right - this.left, this.bottom - this.top);
    this.left = this.right;
  }
}
