import { abridge, formatBytes, formatDuration } from "../lib/format";
import { Button } from "../ui/controls";
import { FunctionName } from "../ui/FunctionName";
import { walkControls } from "../ui/focus";
import { functionsOf, type Place, type Process, type Summary } from "./answers";
import { site } from "./state";

function ProcessLink({ process, highest }: { process: Process; highest: number }) {
  const { host, live_bytes, median_live_bytes, outlier, running } = process;
  const labels = Object.entries(process.labels).map(([name, value]) => `${name}=${value}`);
  const facts = [process.version, running ? `up ${formatDuration(process.uptime_s * 1e9)}` : "ended", ...labels];
  return (
    <li>
      {/* The address comes from the database, where any server may have put it. */}
      <a class="fleet-process" href={/^https?:\/\//.test(process.link) ? process.link : undefined} title="Open its run">
        <span class="clip">
          <b>{abridge(host, 80)}</b> <span class="muted">pid {process.process_id}</span>
        </span>
        <span class="number">{formatBytes(live_bytes)}</span>
        <span class="place clip">{abridge(facts.filter(Boolean).join(" · "), 200)}</span>
        {outlier && (
          <span class="badge fleet-more" title={`Its peers hold ${formatBytes(median_live_bytes)}`}>
            {median_live_bytes > 0 ? `${(live_bytes / median_live_bytes).toFixed(1)}× the median` : "outlier"}
          </span>
        )}
        <i class={outlier ? "fleet-more" : ""} style={{ scale: `${Math.max(live_bytes, 0) / highest} 1` }} />
      </a>
    </li>
  );
}

export function Processes({ summary: { outliers, largest, ended } }: { summary: Summary }) {
  const highest = Math.max(largest[0]?.live_bytes ?? 1, ...ended.map((process) => process.live_bytes), 1);
  const others = largest.filter((process) => !process.outlier);
  const list = (label: string, processes: Process[]) => (
    <>
      <h3 class="heading">{label}</h3>
      <ol aria-label={label}>
        {processes.map((process) => (
          <ProcessLink key={process.run} process={process} highest={highest} />
        ))}
      </ol>
    </>
  );
  return (
    <section class="pane" aria-label="Processes" tabIndex={-1} data-panel onKeyDown={walkControls}>
      {list("Outliers", outliers)}
      {outliers.length === 0 && <p class="muted">No process holds far more than its peers.</p>}
      {others.length > 0 && list(outliers.length ? "Largest of the rest" : "Largest processes", others)}
      {ended.length > 0 && list("Ended, and not counted", ended)}
    </section>
  );
}

export function SiteStack({ place }: { place: Place }) {
  return (
    <section class="pane detail-section fleet-stack">
      <header>
        <h3 class="heading">Call stack</h3>
        <Button icon="close" title="Close the stack" onClick={() => site.set("", "replace")} />
      </header>
      <ol aria-label="Call stack">
        {functionsOf(place).map((frame, index) => (
          <li key={index} class="frame" title={frame.function}>
            <FunctionName of={frame} />
          </li>
        ))}
      </ol>
    </section>
  );
}
