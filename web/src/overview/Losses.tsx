import { formatTime, plural } from "../lib/format";
import type { Run } from "../state/runs";
import { isZoomed, show, visible } from "../state/time";

/** What is missing from the history. Each click on the gaps zooms to the next one. */
export function Losses({ run }: { run: Run }) {
  const { gaps, thinnedUntilNs } = run.overview;
  const showGap = () => {
    const { start, end } = visible.value;
    const gap = (isZoomed.value && gaps.find(({ fromNs }) => fromNs > (start + end) / 2)) || gaps[0];
    if (!gap) return;
    const margin = gap.toNs - gap.fromNs;
    show({ start: gap.fromNs - margin / 2, end: gap.toNs + margin / 2 });
  };
  return (
    <>
      {gaps.length > 0 && (
        <button type="button" class="legend" title="Snapshots were lost. Click to see where." onClick={showGap}>
          <i class="key gap" /> {plural(gaps.length, "gap")}
        </button>
      )}
      {thinnedUntilNs > 0 && (
        <p
          class="legend"
          title={`To stay within the disk cap, only coarse history is kept before ${formatTime(thinnedUntilNs, 1e9)}.`}
        >
          <i class="key thinned" /> Thinned
        </p>
      )}
    </>
  );
}
