// The card that says what is selected: a zone, a frame, a range or the whole run.

import { abridge, fileName, formatDuration, formatInteger, formatPercent, formatTime } from "../../lib/format";
import { frameVerdict } from "../../lib/frames";
import { span } from "../../lib/range";
import type { AnswerOf } from "../../net/messages";
import { useQuery } from "../../state/query";
import type { Run } from "../../state/runs";
import { palette } from "../../state/theme";
import { extent, pausedAt, scopeOf, selection, targetFps } from "../../state/time";
import { Facts } from "../../ui/Facts";
import { WithCode } from "../../ui/notices";
import { cell, isOpen, rangeAt, type ZoneSpan } from "../chart/data";
import { allocatedFact, timeFact } from "../chart/tips";
import { zoneColour } from "../colours";
import { whyNoSwitches } from "../notes";
import { goToFrame } from "../state";

type Frames = AnswerOf<"frames">;
type Frame = Frames["slowest"][number];

const FrameLink = ({ frame, text }: { frame: Frame; text: string }) => (
  <button
    type="button"
    class="link"
    title={`Go to frame ${formatInteger(frame.index)}`}
    onClick={() => goToFrame(frame)}
  >
    {text}
  </button>
);

export function ZoneSummary({ run, zone, frame }: { run: Run; zone: ZoneSpan; frame?: Frame }) {
  const { lane, spans, row, label } = zone;
  const range = rangeAt(spans, row);
  const { answer } = useQuery("threads", { lane: lane.lane }, { scope: scopeOf(range), intervalMs: 500 });
  const thread = answer?.threads[0];
  const share = (ns: number) => `${formatDuration(ns)} · ${formatPercent(ns, span(range))}`;
  const why = lane.threadId !== undefined && whyNoSwitches(run);
  return (
    <>
      <h2 title={abridge(label.name)}>
        <i class="swatch" style={{ color: zoneColour(label, palette.value) }} />
        <span class="clip">{abridge(label.name)}</span>
      </h2>
      <p class="summary-time number">
        {formatDuration(span(range))}
        <small>{isOpen(zone) ? "so far; still open" : label.gcPause && "GC pause"}</small>
      </p>
      <Facts
        rows={[
          ["Self", share(span(range) - cell(spans.childrenNs, row))],
          thread?.waitingNs !== undefined && ["Waiting", share(thread.waitingNs)],
          thread?.preemptedNs !== undefined && ["Preempted", share(thread.preemptedNs)],
          allocatedFact(cell(spans.allocations, row), cell(spans.allocatedBytes, row)),
          [lane.threadId === undefined ? "Track" : "Thread", abridge(lane.name, 24)],
          frame && ["Ends in", <FrameLink key="frame" frame={frame} text={`frame ${formatInteger(frame.index)}`} />],
          label.file !== "" && [
            "Source",
            <span
              key="source"
              title={abridge(label.file)}
            >{`${abridge(fileName(label.file), 22)}:${label.line}`}</span>,
          ],
        ]}
      />
      {why && (
        <p class="muted">
          <WithCode text={why} />
        </p>
      )}
    </>
  );
}

export function FrameSummary({ frame }: { frame: Frame }) {
  const verdict = frameVerdict(frame.durationNs, targetFps.value);
  const times = (frame.durationNs * targetFps.value) / 1e9;
  return (
    <>
      <h2>Frame {formatInteger(frame.index)}</h2>
      <p class="summary-time number">
        {formatDuration(frame.durationNs)}
        <small class={verdict}>{verdict === "good" ? "on target" : `${times.toFixed(1)}× the target`}</small>
      </p>
      <Facts
        rows={[
          ["Began at", formatTime(frame.startNs, 1e6)],
          allocatedFact(frame.allocations, frame.allocatedBytes),
          timeFact("GC pauses", frame.gcNs),
          timeFact("Profiler overhead", frame.overheadNs),
          timeFact("Profiler's own thread", frame.collectorNs),
        ]}
      />
    </>
  );
}

export function RangeSummary({ frames, hasZones }: { frames?: Frames; hasZones: boolean }) {
  const range = selection.value;
  const slowest = frames?.slowest[0];
  const clickable = [slowest && "frame", hasZones && "zone"].filter(Boolean).join(" or ");
  const about = frames?.approximate ? "≈ " : "";
  const perFrame = (label: string, ns: number) => timeFact(`${label} per frame`, ns / (frames?.count || 1));
  return (
    <>
      <h2>{range ? "Selection" : pausedAt.value === undefined ? "Whole run" : "Whole run, up to the pause"}</h2>
      <p class="summary-time number">
        {formatDuration(span(range ?? extent.value))}
        {frames && slowest && <small>{((frames.count * 1e9) / (frames.totalNs || 1)).toFixed(1)} fps</small>}
      </p>
      {frames && slowest && (
        <Facts
          rows={[
            ["Frames", formatInteger(frames.count)],
            ["Median", about + formatDuration(frames.medianNs)],
            ["p99", about + formatDuration(frames.p99Ns)],
            ["Slowest", <FrameLink key="slowest" frame={slowest} text={formatDuration(slowest.durationNs)} />],
            perFrame("GC", frames.gcNs),
            perFrame("Overhead", frames.overheadNs),
          ]}
        />
      )}
      {!range && <p class="muted">{clickable ? `Click a ${clickable}, or drag` : "Drag"} a range.</p>}
    </>
  );
}
