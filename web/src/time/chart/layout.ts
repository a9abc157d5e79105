// Where each lane and plot goes, top to bottom.

import { PlotKind } from "../../generated/heapline/v1/time_figures_pb";
import { formatBytes, formatDuration } from "../../lib/format";
import { heapEstimated } from "../../state/estimates";
import type { Chart, Lane, Plot } from "./data";

export const FRAMES_HEIGHT = 24;
/** Above a lane's zones: its samples, marks and time off the CPU. */
export const STRIP_HEIGHT = 16;
export const ROW_HEIGHT = 18;
const LANE_PADDING = 3;
const LABEL_HEIGHT = 25;
const PLOT_HEIGHT = 34;

interface Place {
  key: string;
  top: number;
  height: number;
}

export type LaneTrack = Place & {
  lane: Lane;
  rows: number;
  hasWaits: boolean;
  collapsed: boolean;
  collapsible: boolean;
};
export type PlotTrack = Place & { plot: Plot };
export type Track = LaneTrack | PlotTrack;

/** Where a lane's waits are, below its zones. */
export const waitsTop = ({ rows }: LaneTrack) => STRIP_HEIGHT + rows * ROW_HEIGHT;

/** The most that a lane has been seen to have. */
export type Seen = Map<number, { depth: number; hasWaits: boolean }>;

/**
 * `seen` remembers the rows of each lane, so that lanes do not jump while the user pans.
 * The frames' row stays in place above the first track.
 */
export function layOut(chart: Chart, collapsed: ReadonlySet<number>, seen: Seen): Track[] {
  const tracks: Track[] = [];
  let top = 0;
  const place = (key: string, height: number) => {
    top += height;
    return { key, top: top - height, height };
  };
  for (const lane of chart.lanes) {
    const depth = Math.max(seen.get(lane.lane)?.depth ?? 0, lane.zones.length);
    const hasWaits = Boolean(seen.get(lane.lane)?.hasWaits || lane.waits);
    seen.set(lane.lane, { depth, hasWaits });
    const rows = collapsed.has(lane.lane) ? Math.min(depth, 1) : depth;
    const height = Math.max(STRIP_HEIGHT + (rows + Number(hasWaits)) * ROW_HEIGHT + LANE_PADDING, LABEL_HEIGHT);
    tracks.push({
      ...place(`lane ${lane.lane}`, height),
      lane,
      rows,
      hasWaits,
      collapsed: rows < depth,
      collapsible: depth > 1,
    });
  }
  const rank = ({ kind }: Plot) => PLOT_ORDER.indexOf(kind);
  for (const plot of chart.plots.toSorted((a, b) => rank(a) - rank(b))) {
    tracks.push({ ...place(`plot ${plot.kind} ${plot.name}`, PLOT_HEIGHT), plot });
  }
  return tracks;
}

const PLOT_ORDER = [PlotKind.GC, PlotKind.COUNTER, PlotKind.GAUGE, PlotKind.HEAP, PlotKind.OVERHEAD];

const decimals = new Intl.NumberFormat("en-US", { maximumFractionDigits: 2 });
const digits = new Intl.NumberFormat("en-US", { maximumSignificantDigits: 3 });

/** A counter's or gauge's value. */
export const formatValue = (value: number) => (Math.abs(value) < 1 ? digits : decimals).format(value);

/** How to show each kind of plot. One that `holds` keeps its value between points. */
export function describePlot({ kind, name }: Plot, hasFrames: boolean) {
  const perFrame = hasFrames ? "per frame" : "per second";
  switch (kind) {
    case PlotKind.HEAP:
      return {
        title: "Heap",
        note: "live bytes",
        format: heapEstimated(formatBytes),
        colour: "heap",
        holds: true,
      } as const;
    case PlotKind.GC:
      return { title: "GC pauses", note: perFrame, format: formatDuration, colour: "danger", holds: false } as const;
    case PlotKind.OVERHEAD:
      return {
        title: "Profiler overhead",
        note: perFrame,
        format: formatDuration,
        colour: "faint",
        holds: false,
      } as const;
    case PlotKind.GAUGE: {
      // A span's two gauges differ only at the end of a name that may be too long to show.
      const [, title = name, note = "gauge"] = /^(.*): (latency in ms|open spans)$/.exec(name) ?? [];
      return { title, note, format: formatValue, colour: "rss", holds: true } as const;
    }
    default:
      return { title: name, note: perFrame, format: formatValue, colour: "churn", holds: false } as const;
  }
}
