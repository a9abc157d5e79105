import { useComputed, useSignal } from "@preact/signals";
import { useLayoutEffect, useRef } from "preact/hooks";
import { span } from "../../lib/range";
import { type Window, windowFor } from "../../lib/window";
import { useQuery } from "../../state/query";
import { scopeOf, visible } from "../../state/time";
import { zoneSearch } from "../state";

/** The labels to the left of the lanes, and the margin to their right. */
const BESIDE_LANES = 196;

/** The chart for what is on screen. Panning within the stretch that was asked for renders nothing. */
export function useChart(filter: string, page: number) {
  const width = useSignal(innerWidth);
  useLayoutEffect(() => {
    const measure = () => {
      width.value = innerWidth;
    };
    addEventListener("resize", measure);
    return () => removeEventListener("resize", measure);
  }, []);
  const held = useRef<Window | undefined>(undefined);
  const asked = useComputed(() => {
    held.current = windowFor(visible.value, Math.max(width.value - BESIDE_LANES, 300), held.current);
    return held.current;
  }).value;
  const steps = Math.ceil(span(asked) / asked.step);
  return useQuery(
    "lanes",
    { steps, filter, page, zoneFilter: zoneSearch.value },
    { scope: scopeOf(asked), intervalMs: 120 },
  );
}
