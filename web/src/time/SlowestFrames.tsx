import { formatBytes, formatDuration, formatInteger, formatTime } from "../lib/format";
import { frameVerdict } from "../lib/frames";
import { useCommands } from "../state/commands";
import { heapEstimated } from "../state/estimates";
import { useQuery } from "../state/query";
import { extent, pausedAt, scopeOf, selection, targetFps } from "../state/time";
import { Select } from "../ui/controls";
import { Menu } from "../ui/Menu";
import { goToFrame } from "./state";

const RATES = [30, 60, 90, 120, 144, 240];

/** The run's slowest frames, whatever is selected, and the rate that frames are held against. */
export function SlowestFrames() {
  const scope = scopeOf(pausedAt.value === undefined ? undefined : extent.value);
  const slowest = useQuery("frames", { limit: 20 }, { scope, intervalMs: 500 }).answer?.slowest ?? [];
  const step = (direction: 1 | -1) => {
    const at = slowest.findIndex(({ startNs }) => startNs === selection.peek()?.start);
    const frame = slowest[at < 0 ? 0 : at + direction];
    if (frame) goToFrame(frame);
  };
  useCommands("Frames", [
    { keys: ["n"], label: "Slowest frame, then the next slowest", run: () => step(1) },
    { keys: ["p"], label: "Back to a slower frame", run: () => step(-1) },
  ]);
  const rates = [...new Set([...RATES, targetFps.value])].sort((a, b) => a - b);
  return (
    <>
      <Menu label="Go to one of the slowest frames (N)" button="Slowest frames">
        {slowest.map((frame) => (
          <button key={frame.index} type="button" class="menu-item slow-frame number" onClick={() => goToFrame(frame)}>
            <strong>{formatDuration(frame.durationNs)}</strong>
            <span>
              <i
                style={{
                  width: `${(100 * frame.durationNs) / (slowest[0]?.durationNs || 1)}%`,
                  background: `var(--${frameVerdict(frame.durationNs, targetFps.value)})`,
                }}
              />
            </span>
            <span>Frame {formatInteger(frame.index)}</span>
            <span class="muted">{formatTime(frame.startNs)}</span>
            <span class="muted">{frame.allocatedBytes > 0 && heapEstimated(formatBytes)(frame.allocatedBytes)}</span>
          </button>
        ))}
      </Menu>
      <Select
        label="Target"
        value={targetFps.value}
        options={rates.map((value) => ({ value, label: `${value} fps` }))}
        onChange={targetFps.set}
      />
    </>
  );
}
