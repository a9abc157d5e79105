import { useLayoutEffect, useRef } from "preact/hooks";
import { Metric } from "../../generated/heapline/v1/view_pb";
import { span } from "../../lib/range";
import { useQuery } from "../../state/query";
import type { Run } from "../../state/runs";
import { isZoomed, selection, visible } from "../../state/time";
import { SearchBox, Segmented } from "../../ui/controls";
import type { WaitSpan, ZoneSpan } from "../chart/data";
import { CallTree } from "../cpu/CallTree";
import { TreeControls } from "../cpu/TreeControls";
import { askedScope, panel, reveal, zoneSearch } from "../state";
import { search as waitSearch } from "../waits/state";
import { KindPicker, WaitTable } from "../waits/WaitTable";
import { Allocations } from "./Allocations";
import { Counters } from "./Counters";
import { FrameSummary, RangeSummary, ZoneSummary } from "./Summary";
import { Threads } from "./Threads";
import { ThreadSummary, WaitSummary } from "./WaitSummary";
import { Zones } from "./Zones";

/** A selected frame that fills less of the screen than this is too narrow to read. */
const LEAST_SHARE = 0.04;

interface Props {
  run: Run;
  zone?: ZoneSpan;
  wait?: WaitSpan;
  /** The thread that the selection is of, if it is no zone. */
  thread?: { lane: number; name: string };
  highlighted?: string;
  onHighlight(name: string | undefined): void;
}

/** Below the lanes: what is selected, and what ran and was allocated in it. */
export function Drawer({ run, zone, wait, thread, highlighted, onHighlight }: Props) {
  const { capture, metrics } = run.overview;
  const frames = useQuery("frames", capture?.frames ? { limit: 1 } : undefined, {
    scope: askedScope.value,
    intervalMs: 250,
  }).answer;
  const [range, last] = [selection.value, frames?.lastFrame];
  const frame = last && range && last.startNs === range.start && last.durationNs === span(range) ? last : undefined;

  // A link that names its own zoom keeps it.
  const revealed = useRef(isZoomed.peek() ? range?.start : undefined);
  useLayoutEffect(() => {
    if (!range) revealed.current = undefined;
    if (!frame || !range || revealed.current === range.start) return;
    revealed.current = range.start;
    if (span(range) < span(visible.peek()) * LEAST_SHARE) reveal(range);
  }, [frame?.index, range === undefined]);

  const own = capture?.zonesOn !== undefined;
  const options = [
    (own || capture?.zones) && ({ value: "zones", label: "Zones" } as const),
    (own || capture?.samples) && ({ value: "cpu", label: "CPU" } as const),
    capture?.waits && ({ value: "waits", label: "Waits" } as const),
    metrics.includes(Metric.ALLOCATED_BYTES) && ({ value: "allocations", label: "Allocations" } as const),
    { value: "counters", label: "Counters" } as const,
    { value: "threads", label: "Threads" } as const,
  ].filter((option) => typeof option === "object");
  // Most unmodified programs have no zones, so they open on the next panel.
  const usual = options.find(({ value }) => value !== "zones" || capture?.zones || capture?.zonesOn === false);
  const open = (options.find(({ value }) => value === panel.value) ?? usual)?.value ?? "threads";

  return (
    <div class="drawer">
      <aside data-testid="summary">
        {zone ? (
          <ZoneSummary run={run} zone={zone} frame={last} />
        ) : wait ? (
          <WaitSummary wait={wait} />
        ) : thread && range ? (
          <ThreadSummary {...thread} range={range} />
        ) : frame ? (
          <FrameSummary frame={frame} />
        ) : (
          <RangeSummary frames={frames} hasZones={Boolean(capture?.zones)} />
        )}
      </aside>
      <div class="fill">
        <div class="toolbar">
          <Segmented label="Details" value={open} options={options} onChange={panel.set} />
          {open === "cpu" && <TreeControls compact />}
          {open === "waits" && <KindPicker />}
          {open === "waits" && (
            <SearchBox
              label="Find waits"
              value={waitSearch.value}
              onInput={(text) => waitSearch.set(text, "replace")}
            />
          )}
          {open === "zones" && (
            <SearchBox
              label="Find zones"
              value={zoneSearch.value}
              onInput={(text) => zoneSearch.set(text, "replace")}
            />
          )}
        </div>
        {open === "zones" && <Zones run={run} highlighted={highlighted} onHighlight={onHighlight} />}
        {open === "cpu" && <CallTree run={run} lane={zone?.lane ?? thread} compact />}
        {open === "waits" && <WaitTable run={run} lane={(zone?.lane ?? thread)?.lane} />}
        {open === "allocations" && (
          <Allocations thread={zone?.lane.threadId === undefined ? undefined : zone.lane.name} />
        )}
        {open === "counters" && <Counters hasFrames={Boolean(capture?.frames)} />}
        {open === "threads" && <Threads run={run} />}
      </div>
    </div>
  );
}
