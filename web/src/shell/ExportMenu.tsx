import { useState } from "preact/hooks";
import { formatDuration } from "../lib/format";
import { span } from "../lib/range";
import { downloadExport } from "../net/api";
import { pool, survivorScope } from "../state/filters";
import { showMessage } from "../state/message";
import { shownMeasure } from "../state/questions";
import type { Run } from "../state/runs";
import { pausedAt, selection } from "../state/time";
import { Segmented } from "../ui/controls";
import { Menu } from "../ui/Menu";

function Exports({ run }: { run: Run }) {
  const [whole, setWhole] = useState(false);
  const { capture } = run.overview;
  const range = whole ? undefined : selection.value;
  const all = pausedAt.value === undefined ? "Whole run" : "Up to the pause";
  const heap = pool.value && { pool: pool.value.name || undefined };
  const cpu = capture?.samples ? { metric: "cpu-samples" } : undefined;
  const timed = capture?.zones || capture?.frames ? {} : undefined;
  const metric = shownMeasure.value.id;
  const formats = [
    { label: "Heapline recording", note: "everything", format: "heapline", options: {} },
    { label: "pprof", note: "heap", format: "pprof", options: heap },
    { label: "pprof", note: "CPU samples", format: "pprof", options: cpu },
    {
      label: "Folded stacks",
      note: metric.replace("-", " "),
      format: "folded",
      options: heap && { ...heap, metric, live_at_ns: range && survivorScope.value.liveAtNs },
    },
    { label: "Folded stacks", note: "CPU samples", format: "folded", options: cpu },
    { label: "Chrome trace", note: "zones and counters", format: "chrome", options: timed },
    { label: "easy_profiler", note: "zones and counters", format: "easy-profiler", options: timed },
    { label: "CSV", note: "counters per frame", format: "csv", options: capture?.frames ? {} : undefined },
  ];
  const download = async (options: object) => {
    showMessage("Exporting…");
    try {
      const notes = await downloadExport(run.id, {
        ...options,
        from_ns: range?.start,
        to_ns: range?.end ?? pausedAt.value,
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
    <Menu label="Export for other tools" button="Export" align="right">
      <Exports run={run} />
    </Menu>
  );
}
