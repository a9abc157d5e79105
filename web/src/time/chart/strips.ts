// Rows of boxes as one line of pixels each, which is then stretched. A rectangle for each box costs many times more.
import { memoize } from "../../lib/memo";
import { SHADES, shadeOf } from "./scale";

const scratch = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });

/** A CSS colour's pixel, in each shade. */
export const pixelsOf = memoize((fill): Uint32Array => {
  if (!scratch) return new Uint32Array(SHADES.length);
  scratch.clearRect(0, 0, 1, 1);
  scratch.fillStyle = fill;
  scratch.fillRect(0, 0, 1, 1);
  const [red = 0, green = 0, blue = 0, alpha = 0] = scratch.getImageData(0, 0, 1, 1).data;
  return new Uint32Array(Uint8Array.from(SHADES.flatMap((shade) => [red, green, blue, alpha * shade])).buffer);
});

export class Strips {
  private readonly ratio = devicePixelRatio;
  private readonly columns: number;
  private readonly pixels: Uint32Array<ArrayBuffer>;

  constructor(
    width: number,
    private readonly rows: number,
  ) {
    this.columns = Math.ceil(width * this.ratio);
    this.pixels = new Uint32Array(this.columns * rows);
  }

  /** `density` from 0 to 1 shows how much of the box is really occupied. */
  add(row: number, shades: Uint32Array, density: number, left: number, right: number) {
    const pixel = shades[shadeOf(density)] ?? 0;
    const first = Math.round(left * this.ratio);
    const end = Math.min(Math.max(Math.round(right * this.ratio), first + 1), this.columns);
    for (let column = Math.max(first, 0); column < end; column++) this.pixels[row * this.columns + column] = pixel;
  }

  /** A pixel is left between the rows. */
  paint(context: CanvasRenderingContext2D, top: number, height: number) {
    const { columns, rows } = this;
    if (!scratch || this.pixels.length === 0) return;
    const { canvas } = scratch;
    if (canvas.width < columns || canvas.height < rows) {
      Object.assign(canvas, { width: Math.max(canvas.width, columns), height: Math.max(canvas.height, rows) });
    }
    scratch.putImageData(new ImageData(new Uint8ClampedArray(this.pixels.buffer), columns, rows), 0, 0);
    context.imageSmoothingEnabled = false;
    for (let row = 0; row < rows; row++) {
      context.drawImage(canvas, 0, row, columns, 1, 0, top + row * (height + 1), columns / this.ratio, height);
    }
  }
}
