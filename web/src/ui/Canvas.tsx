import { effect } from "@preact/signals";
import type { ComponentProps } from "preact";
import { useLayoutEffect, useMemo, useRef } from "preact/hooks";
import { type Palette, palette } from "../state/theme";

/** What a drawing needs. Sizes are in CSS pixels, and the context is cleared and scaled to them. */
export interface Surface {
  context: CanvasRenderingContext2D;
  width: number;
  height: number;
  colours: Palette;
}

type Props = Omit<ComponentProps<"canvas">, "onResize" | "ref" | "class"> & {
  draw(surface: Surface): void;
  onResize?(width: number, height: number): void;
};

function paint(canvas: HTMLCanvasElement, draw: Props["draw"]) {
  const { clientWidth: width, clientHeight: height } = canvas;
  const context = canvas.getContext("2d");
  if (!context || width === 0 || height === 0) return;
  const [columns, rows] = [Math.round(width * devicePixelRatio), Math.round(height * devicePixelRatio)];
  if (canvas.width !== columns || canvas.height !== rows) Object.assign(canvas, { width: columns, height: rows });
  context.reset();
  context.scale(columns / width, rows / height);
  context.font = `11px ${palette.value.sans}`;
  // No ligatures, which would turn the x of 0x1f into a multiplication sign.
  context.textRendering = "optimizeSpeed";
  context.textBaseline = "middle";
  draw({ context, width, height, colours: palette.value });
}

/**
 * A canvas that fills its positioned parent. It paints at most once per animation frame: after a render, a
 * resize, or a change to a signal that `draw` read.
 */
export function Canvas({ draw, onResize, ...attributes }: Props) {
  const canvas = useRef<HTMLCanvasElement>(null);
  const latest = useRef({ draw, onResize });
  latest.current = { draw, onResize };

  const painter = useMemo(() => {
    let frame = 0;
    let unwatch = () => {};
    const stop = () => {
      cancelAnimationFrame(frame);
      frame = 0;
      unwatch();
    };
    const now = () => {
      stop();
      let painted = false;
      unwatch = effect(() => {
        if (painted) soon();
        else if (canvas.current) paint(canvas.current, latest.current.draw);
        painted = true;
      });
    };
    const soon = () => {
      frame ||= requestAnimationFrame(now);
    };
    return { now, soon, stop };
  }, []);

  useLayoutEffect(painter.soon);
  useLayoutEffect(() => {
    const element = canvas.current;
    if (!element) return;
    const observer = new ResizeObserver(() => {
      latest.current.onResize?.(element.clientWidth, element.clientHeight);
      painter.now();
    });
    observer.observe(element);
    return () => {
      observer.disconnect();
      painter.stop();
    };
  }, [painter]);

  return <canvas ref={canvas} class="canvas" {...attributes} />;
}
