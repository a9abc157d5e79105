import { useState } from "preact/hooks";
import { EndingKind } from "../generated/heapline/v1/ending_pb";
import { abridge, formatBytes, formatDuration } from "../lib/format";
import { deleteRun } from "../net/api";
import { showMessage } from "../state/message";
import { currentRun, type ListedRun, openRun, runId, runName, runOrigin, runs } from "../state/runs";
import { Button } from "../ui/controls";
import { Menu } from "../ui/Menu";

const LISTED = 100;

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

async function remove(run: ListedRun): Promise<boolean> {
  try {
    await deleteRun(run.id);
  } catch (error) {
    showMessage(`Could not ${run.file ? "close the file" : "delete the run"}: ${(error as Error).message}`);
    return false;
  }
  if (run.id === runId.value) openRun(runs.value?.find(({ id }) => id !== run.id)?.id ?? run.id, "replace");
  return true;
}

interface LineProps {
  run: ListedRun;
  isGone: boolean;
  onRemove(): void;
}

/** The answer to the question is never where the click that raised it was. */
function RunLine({ run, isGone, onRemove }: LineProps) {
  const [confirming, setConfirming] = useState(false);
  return (
    <li class="run-line" aria-current={run.id === runId.value}>
      <button
        type="button"
        class="menu-item"
        disabled={isGone}
        title={abridge(run.command.join(" "))}
        onClick={() => openRun(run.id)}
      >
        <strong class="clip">{runName(run)}</strong>
        {isGone ? <span class="badge state">{run.file ? "Closed" : "Deleted"}</span> : <RunState run={run} />}
        <span class="muted clip">{runOrigin(run)}</span>
        <span class="muted number">
          {formatDuration(run.durationNs)}
          {run.peakBytes !== undefined && ` · peak ${run.heapSampleBytes ? "≈" : ""}${formatBytes(run.peakBytes)}`}
        </span>
      </button>
      {confirming && !isGone && <Button onClick={onRemove}>Delete for good</Button>}
      <Button
        icon="trash"
        title={run.file ? "Close (the file stays)" : "Delete this run"}
        disabled={run.live || isGone}
        onClick={run.file ? onRemove : () => setConfirming(true)}
      />
    </li>
  );
}

function RunList() {
  const [text, setText] = useState("");
  // A removed run keeps its row while the menu is open, or the next one would move under the pointer.
  const [gone, setGone] = useState<readonly { run: ListedRun; index: number }[]>([]);
  const isGone = ({ id }: ListedRun) => gone.some(({ run }) => run.id === id);
  const all = (runs.value ?? []).filter((run) => !isGone(run));
  for (const { run, index } of [...gone].sort((a, b) => a.index - b.index)) all.splice(index, 0, run);
  const onRemove = async (run: ListedRun) => {
    setGone((before) => [...before, { run, index: all.indexOf(run) }]);
    if (!(await remove(run))) setGone((before) => before.filter((row) => row.run !== run));
  };
  const wanted = text.toLowerCase();
  const matching = all.filter((run) => `${run.app} ${run.host} ${runOrigin(run)}`.toLowerCase().includes(wanted));
  return (
    <div class="run-list">
      {all.length > 8 && (
        <label class="search">
          <input
            type="search"
            aria-label="Find a run"
            placeholder="Find a run"
            onInput={(event) => setText(event.currentTarget.value)}
          />
        </label>
      )}
      <ul aria-label="Runs">
        {matching.slice(0, LISTED).map((run) => (
          <RunLine key={run.id} run={run} isGone={isGone(run)} onRemove={() => onRemove(run)} />
        ))}
      </ul>
      {matching.length > LISTED && <p class="table-foot">Type to find the {matching.length - LISTED} older runs.</p>}
    </div>
  );
}

export function RunPicker() {
  const run = currentRun.value;
  const count = runs.value?.length ?? 0;
  if (count === 0) return null;
  const button = (
    <>
      <strong class="clip">{run ? runName(run) : "Choose a run"}</strong>
      {count > 1 && <span class="muted">{count} runs</span>}
    </>
  );
  return (
    <Menu label="Runs" button={button}>
      <RunList />
    </Menu>
  );
}
