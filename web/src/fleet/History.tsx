import { abridge, formatBytes, plural } from "../lib/format";
import { roundStep } from "../lib/range";
import { type Palette, palette } from "../state/theme";
import { Canvas, type Surface } from "../ui/Canvas";
import { meanBytes, type Point, type Summary, versionName } from "./answers";

const COLOURS = ["heap", "rss", "peak", "churn", "danger"] as const;
const MARGIN = { left: 62, top: 8, right: 6, bottom: 20 };
const LEAST_SPAN_S = 30;

const colourOf = (index: number, colours: Palette) => colours[COLOURS[index] ?? "faint"];

function drawAxes({ context, width, height, colours }: Surface, points: readonly Point[]) {
  const highest = Math.max(1024, ...points.map((point) => point.max_live_bytes));
  const unit = 1024 ** Math.floor(Math.log(highest) / Math.log(1024));
  const step = roundStep(highest / unit / 3) * unit;
  const top = Math.ceil(highest / step) * step;
  const end = points.at(-1)?.unix_s ?? 0;
  const start = Math.min(points[0]?.unix_s ?? 0, end - LEAST_SPAN_S);
  const x = (unixS: number) => MARGIN.left + ((unixS - start) / (end - start)) * (width - MARGIN.left - MARGIN.right);
  const y = (bytes: number) => MARGIN.top + (1 - bytes / top) * (height - MARGIN.top - MARGIN.bottom);

  context.textAlign = "right";
  for (let bytes = 0; bytes < top + step / 2; bytes += step) {
    context.fillStyle = colours.grid;
    context.fillRect(MARGIN.left, Math.round(y(bytes)), width - MARGIN.left - MARGIN.right, 1);
    context.fillStyle = colours.faint;
    context.fillText(formatBytes(bytes), MARGIN.left - 8, y(bytes));
  }
  const clock = new Intl.DateTimeFormat(
    undefined,
    end - start > 43_200 ? { weekday: "short", hour: "numeric", minute: "numeric" } : { timeStyle: "medium" },
  );
  (["left", "center", "right"] as const).forEach((align, index) => {
    const time = start + ((end - start) * index) / 2;
    context.textAlign = align;
    context.fillText(clock.format(time * 1000), x(time), height - 7);
  });
  return { x, y };
}

function draw(surface: Surface, { history, versions }: Summary) {
  const { context, colours } = surface;
  const { x, y } = drawAxes(surface, history);
  versions.forEach(({ version }, index) => {
    const points = history.filter((point) => point.version === version);
    const line = (figure: (point: Point) => number) => {
      context.beginPath();
      for (const point of points) context.lineTo(x(point.unix_s), y(figure(point)));
      context.stroke();
    };
    context.strokeStyle = context.fillStyle = colourOf(index, colours);
    context.lineJoin = "round";
    context.lineWidth = 1;
    context.setLineDash([3, 3]);
    line((point) => point.max_live_bytes);
    context.lineWidth = 2;
    context.setLineDash([]);
    line((point) => point.mean_live_bytes);
    const last = points.at(-1);
    context.beginPath();
    if (last) context.arc(x(last.unix_s), y(last.mean_live_bytes), 3, 0, 2 * Math.PI);
    context.fill();
  });
}

/** Live bytes in one process of each version, over time. */
export function History({ summary }: { summary: Summary }) {
  return (
    <section class="fill">
      <header class="fleet-legend">
        <h3 class="heading">Live in a process</h3>
        <span class="muted clip">mean, and largest (dashed)</span>
        <span class="spacer" />
        {summary.versions.slice(0, COLOURS.length).map((each, index) => (
          <span key={each.version} class="number" title={plural(each.processes, "process", "processes")}>
            <i class="swatch" style={{ color: colourOf(index, palette.value) }} />
            <b>{abridge(versionName(each.version), 16)}</b>
            <span class="muted">{formatBytes(meanBytes(each))}</span>
          </span>
        ))}
      </header>
      <div class="fleet-chart">
        <Canvas role="img" aria-label="Live bytes in a process, by version" draw={(s) => draw(s, summary)} />
      </div>
    </section>
  );
}
