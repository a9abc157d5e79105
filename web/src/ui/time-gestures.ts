import { useRef } from "preact/hooks";
import { clamp, type Range, span } from "../lib/range";
import { extent, pan, pointedTime, previewSelection, select, selection, visible, zoom, zoomTo } from "../state/time";
import { hideTooltip } from "./Tooltip";

const DRAG_PIXELS = 4;

interface Options {
  onClick?(time: number, event: PointerEvent): void;
  onHover?(time: number, event: PointerEvent): void;
  /** Moves a dragged selection's edges. */
  snap?(range: Range): Range;
}

/**
 * Handlers for an element whose width spans the `visible` range: drag selects, Shift+drag pans, Ctrl+wheel and
 * pinch zoom, a double click fits the selection.
 */
export function useTimeGestures({ onClick, onHover, snap = (range) => range }: Options) {
  const press = useRef<{ x: number; time: number; panning: boolean; moved?: boolean } | undefined>(undefined);
  const box = (event: MouseEvent) => (event.currentTarget as Element).getBoundingClientRect();
  const timeAt = (event: MouseEvent) => {
    const { left, width } = box(event);
    return visible.peek().start + clamp((event.clientX - left) / width, 0, 1) * span(visible.peek());
  };
  const between = (a: number, b: number): Range => {
    const { end } = extent.peek();
    return { start: Math.min(a, b, end), end: Math.min(Math.max(a, b), end) };
  };

  return {
    onPointerDown(event: PointerEvent) {
      if (event.button > 1) return;
      (event.currentTarget as Element).setPointerCapture(event.pointerId);
      press.current = { x: event.clientX, time: timeAt(event), panning: event.shiftKey || event.button === 1 };
    },
    onPointerMove(event: PointerEvent) {
      const drag = press.current;
      pointedTime.value = timeAt(event);
      if (!drag) return onHover?.(timeAt(event), event);
      drag.moved ||= Math.abs(event.clientX - drag.x) >= DRAG_PIXELS;
      if (!drag.moved) return;
      hideTooltip();
      if (!drag.panning) return previewSelection(snap(between(drag.time, timeAt(event))));
      pan((drag.x - event.clientX) / box(event).width);
      drag.x = event.clientX;
    },
    onPointerUp(event: PointerEvent) {
      const drag = press.current;
      press.current = undefined;
      if (!drag || drag.panning) return;
      if (!drag.moved) return onClick?.(drag.time, event);
      const range = selection.peek();
      select(range && span(range) > 0 ? range : undefined);
    },
    onPointerCancel() {
      if (press.current?.moved && !press.current.panning) select(undefined);
      press.current = undefined;
    },
    onPointerLeave() {
      pointedTime.value = undefined;
      hideTooltip();
    },
    onDblClick: () => zoomTo(),
    onWheel(event: WheelEvent) {
      const sideways = event.shiftKey ? event.deltaX || event.deltaY : event.deltaX;
      if (event.ctrlKey || event.metaKey) zoom(Math.exp(clamp(event.deltaY, -40, 40) / 120), timeAt(event));
      else if (event.shiftKey || Math.abs(sideways) > Math.abs(event.deltaY)) pan(sideways / box(event).width);
      else return;
      event.preventDefault();
    },
  };
}
