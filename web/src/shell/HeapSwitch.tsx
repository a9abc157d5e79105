import { type CaptureChange, changeCapture } from "../net/api";
import { describeMode, HEAP_MODES } from "../state/heap-periods";
import { showMessage } from "../state/message";
import type { Run } from "../state/runs";
import { Menu } from "../ui/Menu";

const TIMED = [
  { label: "10 seconds", seconds: 10 },
  { label: "1 minute", seconds: 60 },
  { label: "10 minutes", seconds: 600 },
];

/** It is above the views, since a run whose heap is off may have none. */
export function HeapSwitch({ run }: { run: Run }) {
  const { capture } = run.overview;
  const now = describeMode(capture?.heapPeriods.at(-1)?.mode);
  if (!run.live || !capture?.canSwitchHeap || !now) return null;
  const change = (what: CaptureChange) =>
    changeCapture(run.id, what).catch((error) => showMessage(`Could not switch: ${error.message}`));
  const timed = now.name === "exact" ? undefined : TIMED;
  return (
    <Menu label="Switch how new blocks are recorded" align="right" button={`Heap: ${now.name}`}>
      {HEAP_MODES.map(({ name, label, blocks }) => (
        <button
          key={name}
          type="button"
          class="menu-item"
          aria-current={name === now.name}
          onClick={() => change({ heap: name })}
        >
          {name === now.name ? <strong>{label}</strong> : label}
          <span class="spacer" />
          <span class="muted">{blocks}</span>
        </button>
      ))}
      {timed && <h3 class="heading">For a while, then {now.name} again</h3>}
      {timed?.map(({ label, seconds }) => (
        <button
          key={label}
          type="button"
          class="menu-item"
          onClick={() => change({ heap: "exact", duration_ns: seconds * 1e9 })}
        >
          Exact for {label}
        </button>
      ))}
    </Menu>
  );
}
