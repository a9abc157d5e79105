import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { abridge } from "../../lib/format";
import { clamp, scaleAround, span } from "../../lib/range";
import { palette } from "../../state/theme";
import { extent, selection, show, targetFps, visible } from "../../state/time";
import { Canvas } from "../../ui/Canvas";
import { Icon } from "../../ui/Icon";
import { hideTooltip, showTooltip } from "../../ui/Tooltip";
import { useTimeGestures } from "../../ui/time-gestures";
import { zoneColour } from "../colours";
import { selectedLane, selectInLane, selectRange, selectZone } from "../state";
import { kindColour, kindLabel } from "../waits/kinds";
import { type Chart, cell, rangeAt, rowNear, type WaitSpan, waitNear, type ZoneSpan, zoneSpan } from "./data";
import { stepAcrossLanes, stepSideways, stepVertically } from "./keys";
import { describePlot, FRAMES_HEIGHT, layOut, ROW_HEIGHT, type Seen, STRIP_HEIGHT, type Track } from "./layout";
import { paintFrameRow, paintTracks, type Scene } from "./paint";
import { pixelsOf } from "./strips";
import { frameTip, plotTip, stripTip, waitTip, zoneTip } from "./tips";

/** How near the pointer must come to a thing. */
const SLACK_PIXELS = 3;

interface Props {
  chart: Chart;
  hasFrames: boolean;
  /** The selected zone. */
  zone?: ZoneSpan;
  wait?: WaitSpan;
  /** Zones of other names are dimmed. */
  highlighted?: string;
}

const slackOf = (event: PointerEvent) =>
  (SLACK_PIXELS * span(visible.peek())) / (event.currentTarget as Element).clientWidth;

/** The frames, a lane for each thread and track, and the plots. It renders only when its data changes. */
export function Lanes({ chart, hasFrames, zone, wait, highlighted }: Props) {
  const [collapsed, setCollapsed] = useState<ReadonlySet<number>>(new Set());
  const [scroll, setScroll] = useState(0);
  const scroller = useRef<HTMLDivElement>(null);
  const seen = useRef<Seen>(new Map()).current;
  const tracks = useMemo(() => layOut(chart, collapsed, seen), [chart, collapsed]);
  const colours = palette.value;
  const styles = useMemo(() => {
    const paint: Uint32Array[] = [];
    const labels = new Map<number, { name: string; dim: boolean }>();
    for (const label of chart.zones) {
      const dim = highlighted === undefined ? !label.matches : label.name !== highlighted;
      paint[label.zone] = pixelsOf(dim ? colours.border : zoneColour(label, colours));
      labels.set(label.zone, { name: label.shortName, dim });
    }
    const waits = {
      paint: chart.waitLabels.map(({ kind }) => pixelsOf(kindColour(kind, colours))),
      labels: chart.waitLabels.map((label) => ({
        name: [kindLabel(label.kind), label.function].filter(Boolean).join(" in "),
        dim: false,
      })),
    };
    return { paint, labels, waits };
  }, [chart, colours, highlighted]);
  const lane = selectedLane.value;
  const scene = (): Scene => {
    const [end, range] = [extent.value.end, selection.value];
    return { chart, tracks, styles, scroll, zone, wait, lane, end, selection: range, visible: visible.value };
  };

  useLayoutEffect(() => {
    const [box, track] = [scroller.current, tracks.find(({ key }) => key === `lane ${zone?.lane.lane}`)];
    if (!box || !track || !zone) return;
    const top = track.top + zone.depth * ROW_HEIGHT;
    box.scrollTop = clamp(box.scrollTop, top + STRIP_HEIGHT + 2 * ROW_HEIGHT - box.clientHeight, top);
  }, [zone?.lane.lane, zone?.depth]);

  useLayoutEffect(() => {
    const [box, track] = [scroller.current, tracks.find(({ key }) => key === `lane ${lane}`)];
    if (box && track) box.scrollTop = clamp(box.scrollTop, track.top + track.height - box.clientHeight, track.top);
  }, [lane]);

  const under = (time: number, event: PointerEvent) => {
    const y = event.offsetY + scroll;
    const track = tracks.find(({ top, height }) => y >= top && y < top + height);
    if (!track || time > extent.peek().end) return {};
    if ("plot" in track) return { tip: plotTip(track.plot, time, slackOf(event), hasFrames) };
    const depth = Math.floor((y - track.top - STRIP_HEIGHT) / ROW_HEIGHT);
    if (depth < 0) return { tip: stripTip(track.lane, time, slackOf(event)) };
    const wait = depth === track.rows ? waitNear(chart, track.lane, time, slackOf(event)) : undefined;
    if (wait) return { wait, tip: waitTip(wait) };
    const row = depth < track.rows ? rowNear(track.lane.zones[depth], time, slackOf(event)) : undefined;
    const found = row === undefined ? undefined : zoneSpan(chart, track.lane, depth, row);
    return { found, tip: found && zoneTip(found) };
  };
  const laneGestures = useTimeGestures({
    onHover(time, event) {
      const { found, wait, tip } = under(time, event);
      (event.currentTarget as HTMLElement).style.cursor = found || wait ? "pointer" : "";
      if (tip) showTooltip(event, tip);
      else hideTooltip();
    },
    onClick(time, event) {
      const { found, wait } = under(time, event);
      if (wait) {
        hideTooltip();
        return wait.more > 0
          ? show(scaleAround(visible.peek(), time, 1 / 16))
          : selectInLane(wait.lane.lane, wait.range);
      }
      if (!found) return selectRange(undefined);
      const range = rangeAt(found.spans, found.row);
      hideTooltip();
      if (cell(found.spans.more, found.row) > 0) show(scaleAround(visible.peek(), time, 1 / 16));
      else selectZone({ lane: found.lane.lane, start: range.start, depth: found.depth }, span(range));
    },
  });
  const frameGestures = useTimeGestures({
    onHover(time, event) {
      const row = rowNear(chart.frames, time, slackOf(event));
      if (chart.frames && row !== undefined) showTooltip(event, frameTip(chart.frames, row));
      else hideTooltip();
    },
    onClick(time, event) {
      const row = rowNear(chart.frames, time, slackOf(event));
      selectRange(chart.frames && row !== undefined ? rangeAt(chart.frames, row) : undefined);
    },
  });

  const toggle = (lane: number) => {
    const next = new Set(collapsed);
    if (!next.delete(lane)) next.add(lane);
    setCollapsed(next);
  };
  const onKeyDown = (event: KeyboardEvent) => {
    const move = {
      ArrowLeft: () => stepSideways(chart, zone, -1),
      ArrowRight: () => stepSideways(chart, zone, 1),
      ArrowUp: () => stepVertically(chart, zone, -1),
      ArrowDown: () => stepVertically(chart, zone, 1),
      PageUp: () => stepAcrossLanes(chart, zone, -1) || scroller.current?.scrollBy(0, -scroller.current.clientHeight),
      PageDown: () => stepAcrossLanes(chart, zone, 1) || scroller.current?.scrollBy(0, scroller.current.clientHeight),
    }[event.key];
    if (!move || event.altKey) return;
    event.preventDefault();
    move();
  };
  return (
    // biome-ignore lint/a11y/noNoninteractiveTabindex: the arrow keys walk the frames and zones.
    <div class="fill lanes" role="application" aria-label="Lanes" tabIndex={0} data-panel onKeyDown={onKeyDown}>
      {hasFrames && (
        <div class="lanes-frames" style={{ height: `${FRAMES_HEIGHT}px` }}>
          <div class="lane-label muted">Frames</div>
          <div class="lanes-canvas">
            <Canvas
              data-testid="frame-row"
              draw={(surface) => paintFrameRow(surface, scene(), targetFps.value)}
              {...frameGestures}
            />
          </div>
        </div>
      )}
      <div
        ref={scroller}
        class="lanes-scroller"
        tabIndex={-1}
        onScroll={(event) => setScroll(event.currentTarget.scrollTop)}
      >
        <div class="lanes-body">
          <div>
            {tracks.map((track) => (
              <Label key={track.key} track={track} hasFrames={hasFrames} onToggle={toggle} />
            ))}
          </div>
          <div class="lanes-canvas">
            <Canvas data-testid="lanes" draw={(surface) => paintTracks(surface, scene())} {...laneGestures} />
          </div>
        </div>
      </div>
    </div>
  );
}

function Label({ track, hasFrames, onToggle }: { track: Track; hasFrames: boolean; onToggle(lane: number): void }) {
  const style = { height: `${track.height}px` };
  if ("plot" in track) {
    const { title, note, colour } = describePlot(track.plot, hasFrames);
    return (
      <div class="lane-label plot-label" style={style} title={abridge(title)}>
        <i class="swatch" style={{ color: `var(--${colour})` }} />
        <span class="clip">{abridge(title, 80)}</span>
        <small>{note}</small>
      </div>
    );
  }
  const { lane, collapsed, collapsible } = track;
  return (
    <button
      type="button"
      class="lane-label"
      style={style}
      title={abridge(lane.name)}
      disabled={!collapsible}
      aria-expanded={!collapsed}
      onClick={() => onToggle(lane.lane)}
    >
      <Icon name={collapsed ? "right" : "down"} />
      <strong class="clip">{abridge(lane.name, 80)}</strong>
      <small class="number">{lane.threadId ?? "track"}</small>
    </button>
  );
}
