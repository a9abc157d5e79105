// The charts by keyboard: a cursor that stands in for the pointer.
import { useRef } from "preact/hooks";
import { clamp, type Range, span } from "../lib/range";
import { useCommands } from "../state/commands";
import { extent, pan, pointedTime, select, selection, visible } from "../state/time";
import { hideTooltip } from "../ui/Tooltip";

/** The steps of an arrow key across the screen. */
export const CURSOR_STEPS = 80;

const STEPS: Record<string, number> = {
  ArrowLeft: -1,
  ArrowRight: 1,
  PageUp: -10,
  PageDown: 10,
  Home: -Infinity,
  End: Infinity,
};

interface Options {
  snap(range: Range): Range;
  /** `at` is where the cursor is on the page. */
  onMove(time: number, at: { clientX: number; clientY: number }): void;
  onEnter(time: number): void;
}

const shown = (): Range => ({ start: visible.peek().start, end: Math.min(visible.peek().end, extent.peek().end) });

function moveEdge(edge: "start" | "end") {
  const range = { ...(selection.value ?? shown()) };
  const step = Math.max(span(shown()) / 20, 1);
  range[edge] = Math.round(range[edge] + (edge === "start" ? step : -step));
  if (span(range) > 0) select(range);
}

/** Handlers for the element around the charts. Shift with a move selects from where Shift was first held. */
export function useCursor({ snap, onMove, onEnter }: Options) {
  const anchor = useRef<number | undefined>(undefined);
  useCommands("Time", [
    { keys: ["["], label: "Start the selection later", run: () => moveEdge("start") },
    { keys: ["]"], label: "End the selection earlier", run: () => moveEdge("end") },
  ]);
  const cursor = () => clamp(pointedTime.peek() ?? selection.peek()?.end ?? Infinity, shown().start, shown().end);

  return {
    onKeyDown(event: KeyboardEvent) {
      const steps = STEPS[event.key];
      if (event.target !== event.currentTarget || event.altKey || event.key === "Shift") return;
      const from = cursor();
      if (event.key === "Enter") onEnter(from);
      if (steps === undefined) return hideTooltip();
      event.preventDefault();
      const wanted = from + (steps * span(visible.peek())) / CURSOR_STEPS;
      const beyond = wanted - clamp(wanted, visible.peek().start, visible.peek().end);
      if (beyond && Number.isFinite(beyond)) pan(beyond / span(visible.peek()));
      const time = clamp(wanted, shown().start, shown().end);
      pointedTime.value = time;
      anchor.current = event.shiftKey ? ((selection.peek() && anchor.current) ?? from) : undefined;
      if (anchor.current !== undefined) {
        const { start, end } = snap({ start: Math.min(anchor.current, time), end: Math.max(anchor.current, time) });
        select(end > start ? { start, end } : undefined, event.repeat ? "replace" : "push");
      }
      const plot = (event.currentTarget as Element).querySelector(".chart-plot")?.getBoundingClientRect();
      const share = (time - visible.peek().start) / span(visible.peek());
      if (plot) onMove(time, { clientX: plot.left + share * plot.width, clientY: plot.top });
    },
    onFocus({ currentTarget }: FocusEvent) {
      if ((currentTarget as Element).matches(":focus-visible")) pointedTime.value = cursor();
    },
    onBlur() {
      anchor.current = pointedTime.value = undefined;
      hideTooltip();
    },
  };
}
