import { useMemo, useRef, useState } from "preact/hooks";
import { formatInteger } from "../lib/format";
import { useCommands } from "../state/commands";
import type { Run } from "../state/runs";
import { selection } from "../state/time";
import { numberParam, perRun, textParam } from "../state/url";
import type { View } from "../state/view";
import { Button } from "../ui/controls";
import { Empty, Notice } from "../ui/notices";
import { Split } from "../ui/Split";
import { CaptureControls } from "./CaptureControls";
import { type Chart, findWait, findZone, type ZoneSpan } from "./chart/data";
import { stepSideways } from "./chart/keys";
import { Lanes } from "./chart/Lanes";
import { useChart } from "./chart/use-chart";
import { Caveat, whyNoSwitches } from "./notes";
import { Drawer } from "./panels/Drawer";
import { SlowestFrames } from "./SlowestFrames";
import { selectedLane, selectedZone } from "./state";
import "./time.css";

const laneFilter = textParam("timeline.lanes");
const lanePage = perRun(numberParam("timeline.page", 0));

/** The selected zone, remembered while it is off the screen or too small to draw. */
function useSelectedZone(chart: Chart | undefined): ZoneSpan | undefined {
  const [place, end] = [selectedZone.value, selection.value?.end ?? 0];
  const last = useRef<{ place?: unknown; zone?: ZoneSpan }>({});
  const found = useMemo(() => chart && place && findZone(chart, place, end), [chart, place, end]);
  if (found || last.current.place !== place) last.current = { place, zone: found };
  return last.current.zone;
}

function Timeline({ run }: { run: Run }) {
  const { answer: chart, error } = useChart(laneFilter.value, Math.max(Math.floor(lanePage.value), 0));
  const [highlighted, setHighlighted] = useState<string>();
  const zone = useSelectedZone(chart);
  const [lane, range] = [chart?.lanes.find(({ lane }) => lane === selectedLane.value), selection.value];
  const wait = chart && lane && range && findWait(chart, lane, range);
  const thread =
    selectedLane.value === undefined ? undefined : { lane: selectedLane.value, name: lane?.name ?? "One thread" };
  const { capture } = run.overview;
  const hasFrames = Boolean(capture?.frames);
  const step = (direction: 1 | -1) => chart && stepSideways(chart, zone, direction);
  useCommands("Timeline", [
    { keys: [","], label: "Previous zone or frame", run: () => step(-1) },
    { keys: ["."], label: "Next zone or frame", run: () => step(1) },
    {
      keys: ["escape"],
      label: "Stop highlighting a zone",
      run: () => highlighted !== undefined && setHighlighted(undefined),
    },
  ]);
  const lanes = error ? (
    <Empty title="No timeline">{error}</Empty>
  ) : (
    chart && <Lanes chart={chart} hasFrames={hasFrames} zone={zone} wait={wait} highlighted={highlighted} />
  );
  return (
    <div class="fill timeline">
      <div class="toolbar">
        {hasFrames && <SlowestFrames />}
        {(hasFrames || zone) && (
          <span class="button-pair">
            <Button icon="left" title="Previous zone or frame (,)" onClick={() => step(-1)} />
            <Button icon="right" title="Next zone or frame (.)" onClick={() => step(1)} />
          </span>
        )}
        {chart && (chart.pages > 1 || laneFilter.value) && <LanePicker pages={chart.pages} />}
        <span class="spacer" />
        <Legend run={run} />
        <CaptureControls run={run} zones />
      </div>
      {capture?.samplerOn && capture.offCpuStretches > 0 && capture.contextSwitchNote && (
        <Caveat about="Context switches" clause={capture.contextSwitchNote} />
      )}
      {capture?.lanesCapped && (
        <Notice>This run has too many threads to draw. The later ones count in the statistics only.</Notice>
      )}
      <Split
        direction="column"
        share={0.55}
        first={lanes}
        second={
          <Drawer
            run={run}
            zone={zone}
            wait={wait}
            thread={thread}
            highlighted={highlighted}
            onHighlight={setHighlighted}
          />
        }
      />
    </div>
  );
}

function Legend({ run }: { run: Run }) {
  const { capture } = run.overview;
  const key = (colour: string, label: string) => (
    <span>
      <i style={{ background: `var(--${colour})` }} />
      {label}
    </span>
  );
  return (
    <div class="lane-legend muted">
      {Boolean(capture?.samples) && key("good", "CPU samples")}
      {Boolean(capture?.offCpuStretches) && key("faint", "Waiting")}
      {Boolean(capture?.offCpuStretches) && key("warning", "Preempted")}
      {capture?.contextSwitchNote && !capture.offCpuStretches && (
        <span title={whyNoSwitches(run)}>Time off the CPU is unknown: see Threads</span>
      )}
    </div>
  );
}

/** For runs with more lanes or counters than one answer holds. */
function LanePicker({ pages }: { pages: number }) {
  const page = Math.min(lanePage.value, pages - 1);
  return (
    <>
      <label class="search lane-filter">
        <input
          type="search"
          aria-label="Filter threads and counters"
          placeholder="Filter threads and counters"
          value={laneFilter.value}
          onInput={(event) => laneFilter.set(event.currentTarget.value, "replace")}
        />
      </label>
      <Button icon="up" title="Previous page of lanes" disabled={page <= 0} onClick={() => lanePage.set(page - 1)} />
      <span class="muted number">{`Page ${formatInteger(page + 1)} of ${formatInteger(pages)}`}</span>
      <Button
        icon="down"
        title="Next page of lanes"
        disabled={page >= pages - 1}
        onClick={() => lanePage.set(page + 1)}
      />
    </>
  );
}

export const timelineView: View = {
  id: "timeline",
  title: "Timeline",
  available: ({ overview: { capture, hasTimeline } }) =>
    (hasTimeline && Boolean(capture?.zonesOn !== undefined || capture?.hasLanes || capture?.frames)) ||
    Boolean(capture?.zones),
  Panel: Timeline,
};
