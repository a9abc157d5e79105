import { EndingKind } from "../generated/heapline/v1/ending_pb";
import { abridge, formatBytes } from "../lib/format";
import type { ListedRun } from "../state/runs";

/** How the process ended, unless all was well. */
function mishapOf({ ending }: ListedRun): string | undefined {
  if (!ending) return undefined;
  const words: Partial<Record<EndingKind, string>> = {
    [EndingKind.UNKNOWN]: "Died",
    [EndingKind.EXITED]: ending.exitStatus ? `Exit status ${ending.exitStatus}` : undefined,
    [EndingKind.KILLED]: `Killed by ${abridge(ending.signal ?? "", 20)}`,
    [EndingKind.OUT_OF_MEMORY]: "Killed: out of memory",
    [EndingKind.EXEC]: "Ended by exec",
  };
  return words[ending.kind];
}

export function RunState({ run }: { run: ListedRun }) {
  if (run.live) return <span class="badge state live">Live</span>;
  if (!run.complete) {
    return (
      <span
        class="badge state cut"
        title="The program was killed or cut off, or the run was saved while it went on. All that arrived until then is here."
      >
        Incomplete
      </span>
    );
  }
  const mishap = mishapOf(run);
  if (mishap) {
    return (
      <span class="badge state cut" title="The heap is known up to the program's last allocation.">
        {mishap}
      </span>
    );
  }
  return <span class="badge state">{run.file ? "File" : "Ended"}</span>;
}

export function Estimated({ run }: { run: ListedRun }) {
  if (run.heapSampleBytes === 0) return null;
  return (
    <span
      class="badge state cut"
      title={`The heap was sampled about once every ${formatBytes(run.heapSampleBytes)}, so figures with sampled blocks in them are estimates.`}
    >
      ≈ Estimated
    </span>
  );
}
