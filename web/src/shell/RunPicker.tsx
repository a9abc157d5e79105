import { useState } from "preact/hooks";
import { abridge, formatBytes, formatDuration, plural } from "../lib/format";
import { deleteRun } from "../net/api";
import { showMessage } from "../state/message";
import { currentRun, forgetRun, type ListedRun, openRun, runId, runName, runOrigin, runs } from "../state/runs";
import { activeView } from "../state/view";
import { Button } from "../ui/controls";
import { Menu } from "../ui/Menu";
import { RunState } from "../ui/RunState";

const LISTED = 100;

async function remove(run: ListedRun): Promise<boolean> {
  try {
    await deleteRun(run.id);
  } catch (error) {
    showMessage(`Could not ${run.file ? "close the file" : "delete the run"}: ${(error as Error).message}`);
    return false;
  }
  forgetRun(run.id);
  return true;
}

interface LineProps {
  run: ListedRun;
  /** How many more runs the tree has that it stands for. */
  relatives: number;
  isGone: boolean;
  onRemove(): void;
}

/** The answer to the question is never where the click that raised it was. */
function RunLine({ run, relatives, isGone, onRemove }: LineProps) {
  const [confirming, setConfirming] = useState(false);
  return (
    <li class="run-line" aria-current={run.id === runId.value}>
      <button
        type="button"
        class="menu-item"
        disabled={isGone}
        title={abridge(run.command.join(" "))}
        onClick={() => {
          openRun(run.id);
          if (relatives > 0) activeView.set("processes");
        }}
      >
        <strong class="clip">{runName(run)}</strong>
        {isGone ? <span class="badge state">{run.file ? "Closed" : "Deleted"}</span> : <RunState run={run} />}
        <span class="muted clip">
          {relatives > 0 && `With ${plural(relatives, "more run")} · `}
          {runOrigin(run)}
        </span>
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

/** The first run of each followed tree, and how many runs the tree has. */
function treesOf(all: readonly ListedRun[]) {
  const trees = new Map<string, { first: ListedRun; size: number }>();
  for (const run of all.filter(({ treeId }) => treeId)) {
    const { first, size } = trees.get(run.treeId) ?? { first: run, size: 0 };
    trees.set(run.treeId, { first: run.startUnixMs <= first.startUnixMs ? run : first, size: size + 1 });
  }
  return trees;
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
  const trees = treesOf(all);
  // A tree is listed by its first run, and its Processes view has the others.
  const isListed = (run: ListedRun) => (trees.get(run.treeId)?.first ?? run) === run || run.id === runId.value;
  const isFound = (run: ListedRun) =>
    `${run.app} ${run.title} ${run.host} ${runOrigin(run)}`.toLowerCase().includes(wanted);
  const matching = all.filter(wanted ? isFound : isListed);
  const relatives = (run: ListedRun) =>
    trees.get(run.treeId)?.first === run ? (trees.get(run.treeId)?.size ?? 1) - 1 : 0;
  return (
    <div class="run-list">
      {(all.length > 8 || !all.every(isListed)) && (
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
          <RunLine
            key={run.id}
            run={run}
            relatives={relatives(run)}
            isGone={isGone(run)}
            onRemove={() => onRemove(run)}
          />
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
