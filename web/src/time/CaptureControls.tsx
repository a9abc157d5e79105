import { formatInteger } from "../lib/format";
import { type CaptureChange, changeCapture } from "../net/api";
import { showMessage } from "../state/message";
import type { Run } from "../state/runs";
import { Menu } from "../ui/Menu";

const TIMED_SECONDS = [1, 5, 30];

/** Switches for the running program. They show what it last reported, so they follow its own code too. */
export function CaptureControls({ run, zones }: { run: Run; zones?: boolean }) {
  const { capture } = run.overview;
  if (!run.live || capture?.samplerOn === undefined) return null;
  const change = (what: CaptureChange) =>
    changeCapture(run.id, what).catch((error) => showMessage(`Could not switch: ${error.message}`));
  const item = (label: string, note: string, what: CaptureChange) => (
    <button key={label} type="button" class="menu-item" onClick={() => change(what)}>
      {label}
      <span class="spacer" />
      <span class="muted">{note}</span>
    </button>
  );
  return (
    <>
      {zones && (
        <button
          type="button"
          class="button"
          role="switch"
          aria-checked={capture.zonesOn}
          title="Record zones in the running program"
          onClick={() => change({ zones: !capture.zonesOn })}
        >
          <i class="switch" data-on={capture.zonesOn} />
          Zones
        </button>
      )}
      <Menu
        label="Start or stop the CPU sampler"
        align="right"
        button={
          <>
            <i class="lamp" data-on={capture.samplerOn} />
            {capture.samplerOn
              ? `Sampling at ${formatInteger(Math.round(capture.samplerHz / (capture.samplerStride || 1)))} Hz`
              : "Sampler stopped"}
          </>
        }
      >
        {capture.samplerOn
          ? item("Stop", "keeps the samples", { sampler: "stop" })
          : item("Continue", "keeps the samples", { sampler: "resume" })}
        <h3 class="heading">Discard the samples and</h3>
        {item("Start afresh", "", { sampler: "start" })}
        {TIMED_SECONDS.map((seconds) =>
          item(`Sample for ${seconds} s`, "", { sampler: "start", duration_ns: seconds * 1e9 }),
        )}
      </Menu>
    </>
  );
}
