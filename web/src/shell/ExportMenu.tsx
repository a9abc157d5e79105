import { useState } from "preact/hooks";
import { compareView, comparisonOf } from "../heap/CompareView";
import { formatDuration } from "../lib/format";
import { span } from "../lib/range";
import { downloadExport, type ExportOptions } from "../net/api";
import { blameScope } from "../state/blame";
import { heapScope, pool, survivorScope } from "../state/filters";
import { showMessage } from "../state/message";
import { shownMeasure } from "../state/questions";
import type { Run } from "../state/runs";
import { pausedAt, selection } from "../state/time";
import { activeView } from "../state/view";
import { Segmented } from "../ui/controls";
import { Menu } from "../ui/Menu";

const EXTRAS = [
  { extra: "source", label: "With the source of the top sites" },
  { extra: "command", label: "With the command line" },
];

const blame = () => blameScope.value as ExportOptions | undefined;

/** A page or a picture shows what the screen does: its filters, its rules of blame and its comparison. */
function asShown(run: Run, hasRange: boolean): ExportOptions & { metric?: string } {
  if (!pool.value) return { ...blame() };
  const scope = { ...(heapScope.value as ExportOptions), ...blame() };
  if (activeView.value !== compareView.id || !compareView.available(run)) {
    const liveAtNs = hasRange ? Number(survivorScope.value.liveAtNs) : undefined;
    return { ...scope, liveAtNs, metric: shownMeasure.value.id };
  }
  const { base, measure } = comparisonOf(run);
  return { ...scope, base, metric: measure.id };
}

function Exports({ run }: { run: Run }) {
  const [whole, setWhole] = useState(false);
  const [include, setInclude] = useState<readonly string[]>([]);
  const { capture } = run.overview;
  const range = whole ? undefined : selection.value;
  const all = pausedAt.value === undefined ? "Whole run" : "Up to the pause";
  const heap = pool.value && { pool: pool.value.name || undefined };
  const cpu = capture?.samples ? { metric: "cpu-samples" } : undefined;
  const waits = capture?.waits ? { metric: "wait-ns" } : undefined;
  const timed = capture?.zones || capture?.frames ? {} : undefined;
  const metric = shownMeasure.value.id;
  const shown = asShown(run, range !== undefined);
  const compared = shown.base ? ", compared" : "";
  const page = { format: "html", ...shown, ...{ cpu, waits }[activeView.value], include };
  const formats = [
    {
      label: "Flame graph (SVG)",
      note: `${shown.metric?.replaceAll("-", " ")}${compared}`,
      format: "svg",
      options: heap && shown,
    },
    { label: "Flame graph (SVG)", note: "CPU samples", format: "svg", options: cpu && { ...blame(), ...cpu } },
    { label: "Flame graph (SVG)", note: "waits", format: "svg", options: waits && { ...blame(), ...waits } },
    { label: "Heapline recording", note: "everything", format: "heapline", options: {} },
    { label: "pprof", note: "heap", format: "pprof", options: heap },
    { label: "pprof", note: "CPU samples", format: "pprof", options: cpu },
    {
      label: "Folded stacks",
      note: metric.replace("-", " "),
      format: "folded",
      options: heap && { ...heap, metric, liveAtNs: range && Number(survivorScope.value.liveAtNs) },
    },
    { label: "Folded stacks", note: "CPU samples", format: "folded", options: cpu },
    { label: "Chrome trace", note: "zones and counters", format: "chrome", options: timed },
    { label: "easy_profiler", note: "zones and counters", format: "easy-profiler", options: timed },
    { label: "CSV", note: "counters per frame", format: "csv", options: capture?.frames ? {} : undefined },
  ];
  const download = async (options: ExportOptions) => {
    showMessage("Exporting…");
    try {
      const notes = await downloadExport(run.id, {
        ...options,
        fromNs: range?.start,
        toNs: range?.end ?? pausedAt.value,
      });
      showMessage(notes.join(" "));
    } catch (error) {
      showMessage(`Could not export: ${(error as Error).message}`);
    }
  };
  return (
    <div class="exports">
      {selection.value ? (
        <Segmented
          label="What to export"
          value={whole}
          options={[
            { value: false, label: `Selected ${formatDuration(span(selection.value))}` },
            { value: true, label: all },
          ]}
          onChange={setWhole}
        />
      ) : (
        <h3 class="heading">{all}</h3>
      )}
      <button type="button" class="menu-item" onClick={() => download(page)}>
        <span class="spacer">Web page</span>
        <span class="muted">{shown.base ? "the comparison" : "opens with no server"}</span>
      </button>
      {EXTRAS.map(({ extra, label }) => (
        <label key={extra} class="check-line">
          <input
            type="checkbox"
            checked={include.includes(extra)}
            onChange={({ currentTarget: { checked } }) =>
              setInclude(checked ? [...include, extra] : include.filter((other) => other !== extra))
            }
          />
          {label}
        </label>
      ))}
      {formats.map(
        ({ label, note, format, options }) =>
          options && (
            <button key={label + note} type="button" class="menu-item" onClick={() => download({ format, ...options })}>
              <span class="spacer">{label}</span>
              <span class="muted">{note}</span>
            </button>
          ),
      )}
    </div>
  );
}

export function ExportMenu({ run }: { run: Run }) {
  return (
    <Menu label="Export for a teammate or another tool" button="Export" align="right">
      <Exports run={run} />
    </Menu>
  );
}
