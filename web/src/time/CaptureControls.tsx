import { useState } from "preact/hooks";
import { formatInteger } from "../lib/format";
import { serverUrl } from "../net/connection";
import type { Run } from "../state/runs";
import { Menu } from "../ui/controls";

/** A `CaptureChange`, as the API spells it. */
interface Change {
  zones?: boolean;
  sampler?: "start" | "stop" | "continue";
  duration_ns?: number;
}

const TIMED_SECONDS = [1, 5, 30];

/** Switches for the running program. They show what it last reported, so they follow its own code too. */
export function CaptureControls({ run, zones }: { run: Run; zones?: boolean }) {
  const [error, setError] = useState("");
  const { capture } = run.overview;
  if (!run.live || capture?.samplerOn === undefined) return null;
  const change = async (change: Change) => {
    const request = { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(change) };
    try {
      const response = await fetch(serverUrl(`api/runs/${run.id}/capture`), request);
      setError(response.ok ? "" : (await response.json()).error);
    } catch {
      setError("The server cannot be reached.");
    }
  };
  const item = (label: string, note: string, what: Change) => (
    <button key={label} type="button" class="menu-item" onClick={() => change(what)}>
      {label}
      <span class="spacer" />
      <span class="muted">{note}</span>
    </button>
  );
  return (
    <>
      {error && (
        <span class="capture-error" role="alert">
          {error}
        </span>
      )}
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
            {capture.samplerOn ? `Sampling at ${formatInteger(capture.samplerHz)} Hz` : "Sampler stopped"}
          </>
        }
      >
        {capture.samplerOn
          ? item("Stop", "keeps the samples", { sampler: "stop" })
          : item("Continue", "keeps the samples", { sampler: "continue" })}
        <h3 class="heading">Discard the samples and</h3>
        {item("Start afresh", "", { sampler: "start" })}
        {TIMED_SECONDS.map((seconds) =>
          item(`Sample for ${seconds} s`, "", { sampler: "start", duration_ns: seconds * 1e9 }),
        )}
      </Menu>
    </>
  );
}
