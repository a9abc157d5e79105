// Draws the whole chart. Only what is on screen costs anything.
import { type Range, timeTicks } from "../../lib/range";
import type { Surface } from "../../ui/Canvas";
import { hatch } from "../../ui/paint";
import { type Chart, rangeAt, type WaitSpan, type ZoneSpan } from "./data";
import { ROW_HEIGHT, STRIP_HEIGHT, type Track, waitsTop } from "./layout";
import { paintFrameLines, paintFrames } from "./paint-frames";
import { paintLane, type ZoneStyles } from "./paint-lane";
import { paintPlot } from "./paint-plot";
import { paintLinks } from "./paint-waits";
import { Scale } from "./scale";

export interface Scene {
  chart: Chart;
  tracks: readonly Track[];
  styles: ZoneStyles;
  visible: Range;
  /** Nothing is drawn after this time. */
  end: number;
  scroll: number;
  selection?: Range;
  zone?: ZoneSpan;
  wait?: WaitSpan;
  /** The lane that the selection is of. */
  lane?: number;
}

export function paintTracks(surface: Surface, scene: Scene) {
  const { context, colours, width, height } = surface;
  const { chart, visible } = scene;
  const scale = new Scale(visible, width);
  if (!chart.frames || !paintFrameLines(surface, scale, chart.frames)) {
    context.fillStyle = colours.grid;
    for (const time of timeTicks(visible, width / 110).times) context.fillRect(Math.round(scale.x(time)), 0, 1, height);
  }
  const shown = scene.tracks.filter(({ top, height: own }) => top + own > scene.scroll && top < scene.scroll + height);
  for (const track of shown) {
    if ("lane" in track) paintLane(surface, scale, track, track.top - scene.scroll, scene.styles);
    else paintPlot(surface, scale, track, track.top - scene.scroll, scene.end);
  }
  context.clearRect(scale.x(scene.end) + 1, 0, width + 4, height);
  context.fillStyle = colours.grid;
  for (const track of shown) context.fillRect(0, track.top + track.height - 1 - scene.scroll, width, 1);

  for (const [stretches, label] of [
    [chart.gaps, "No data arrived"],
    [chart.thinned, "Detail thinned to save space"],
  ] as const) {
    for (const { fromNs, toNs } of stretches) {
      if (toNs > visible.start && fromNs < visible.end) hatch(surface, scale.x(fromNs), scale.x(toNs), label);
    }
  }
  paintSelection(surface, scale, scene.selection);
  paintOutline(surface, scale, scene);
  paintLaneOutline(surface, scale, scene);
  paintLinks(
    surface,
    scale,
    chart,
    scene.tracks.filter((track) => "lane" in track),
    scene,
  );
}

export function paintFrameRow(surface: Surface, scene: Scene, targetFps: number) {
  const scale = new Scale(scene.visible, surface.width);
  if (scene.chart.frames) paintFrames(surface, scale, scene.chart.frames, targetFps);
  surface.context.clearRect(scale.x(scene.end) + 1, 0, surface.width + 4, surface.height);
  paintSelection(surface, scale, scene.selection);
}

/** Fades what lies outside, which keeps the colours inside true. */
function paintSelection({ context, colours, width, height }: Surface, scale: Scale, selection: Range | undefined) {
  if (!selection) return;
  const [left, right] = [Math.round(scale.x(selection.start)), Math.round(scale.x(selection.end))];
  context.fillStyle = colours.panel;
  context.globalAlpha = 0.38;
  context.fillRect(0, 0, Math.max(left, 0), height);
  context.fillRect(right, 0, Math.max(width - right, 0), height);
  context.globalAlpha = 1;
  context.fillStyle = colours.accent;
  for (const x of [left - 1, Math.max(right - 1, left)]) context.fillRect(x, 0, 1, height);
}

/** Around the selected wait, or else the selected stretch of a lane. */
function paintLaneOutline(
  { context, colours }: Surface,
  scale: Scale,
  { lane, wait, selection, tracks, scroll }: Scene,
) {
  const track = tracks.find(({ key }) => key === `lane ${lane}`);
  if (!selection || !track || !("lane" in track)) return;
  const [top, height] = wait ? [waitsTop(track), ROW_HEIGHT] : [1, track.height - 2];
  const left = scale.x(selection.start);
  context.strokeStyle = colours.text;
  context.lineWidth = 1.5;
  context.strokeRect(
    left,
    track.top + top - scroll - 0.25,
    Math.max(scale.x(selection.end) - left - 0.5, 1),
    height - 0.5,
  );
}

function paintOutline({ context, colours }: Surface, scale: Scale, { zone, tracks, scroll }: Scene) {
  const track = tracks.find(
    (track) => "lane" in track && track.lane.lane === zone?.lane.lane && zone.depth < track.rows,
  );
  if (!zone || !track) return;
  const { start, end } = rangeAt(zone.spans, zone.row);
  const top = track.top - scroll + STRIP_HEIGHT + zone.depth * ROW_HEIGHT;
  context.strokeStyle = colours.text;
  context.lineWidth = 1.5;
  context.strokeRect(
    scale.x(start) - 0.25,
    top - 0.25,
    Math.max(scale.x(end) - scale.x(start) - 0.5, 1),
    ROW_HEIGHT - 0.5,
  );
}
