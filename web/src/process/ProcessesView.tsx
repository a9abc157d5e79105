import { useState } from "preact/hooks";
import type { ProcessRow, ProcessTree } from "../generated/heapline/v1/view_pb";
import { ABSENT, abridge, formatBytes, formatDuration, formatTime, plural } from "../lib/format";
import type { Plain } from "../net/messages";
import { useQuery } from "../state/query";
import { openRun, type Run, runs } from "../state/runs";
import { activeView, type View } from "../state/view";
import { Empty, Notice } from "../ui/notices";
import { RunState } from "../ui/RunState";
import { type Column, Table } from "../ui/Table";

type Process = Plain<ProcessRow>;
type Tree = Plain<ProcessTree>;

const bytes = (value: number | undefined) => (value === undefined ? ABSENT : formatBytes(value));
const idOf = (row: Process) => row.run?.id ?? "";

function columns(tree: Tree, isLive: boolean): Column<Process>[] {
  const when = isLive ? "now" : "when the tree was at its largest";
  const figure = (
    id: string,
    label: string,
    title: string,
    of: (row: Process) => number | undefined,
  ): Column<Process> => ({
    id,
    label,
    title,
    width: 100,
    cell: (row) => bytes(of(row)),
    faint: (row) => of(row) === undefined,
  });
  return [
    {
      id: "title",
      label: "Process",
      total: plural(tree.rows.length, "run"),
      cell: ({ title, run }) => (
        <>
          <span class="name clip" title={abridge(title)}>
            {abridge(title, 200)}
          </span>
          {run && <RunState run={{ ...run, file: "" }} />}
        </>
      ),
    },
    { id: "id", label: "PID", width: 68, cell: ({ run }) => String(run?.processId) },
    { id: "parent", label: "Parent", width: 68, cell: ({ run }) => String(run?.parentProcessId || ABSENT) },
    { id: "start", label: "Start", width: 72, cell: (row) => formatTime(row.startNs) },
    { id: "lasted", label: "Lasted", width: 84, cell: ({ run }) => formatDuration(run?.durationNs ?? 0) },
    figure("live", "Live heap", "Now, or at the process's end", ({ run }) => run?.liveBytes),
    figure("peak", "Heap peak", "Its own, whenever that was", ({ run }) => run?.peakBytes),
    figure("most", "Most resident", "Its own highest reading", (row) => row.highestResidentBytes),
    {
      ...figure(
        "resident",
        "Resident",
        `Its resident set ${when}. The sum counts a shared page many times.`,
        (row) => row.residentBytes,
      ),
      total: bytes(tree.residentBytes),
    },
    {
      ...figure(
        "share",
        "Share",
        `Its resident set ${when}, with each page divided among the processes that have it`,
        (row) => row.shareBytes,
      ),
      share: (row) => (row.shareBytes ?? 0) / (tree.totalBytes || 1),
      total: bytes(tree.totalBytes),
    },
  ];
}

function Sum({ tree, isLive }: { tree: Tree; isLive: boolean }) {
  if (tree.totalBytes === undefined) {
    return (
      <span class="muted small">
        Shared pages are summed only for a tree under <code>heapline run --follow</code> or <code>record --follow</code>
        .
      </span>
    );
  }
  return (
    <span>
      <b class="number" data-testid="tree-bytes" data-bytes={tree.totalBytes}>
        {formatBytes(tree.totalBytes)}
      </b>{" "}
      <span class="muted">
        in memory, with shared pages once,{" "}
        {isLive
          ? `now. At most it was ${bytes(tree.highestBytes)}.`
          : `at its largest, at ${formatTime(tree.timeNs ?? 0)}.`}
      </span>
    </span>
  );
}

/** The rows that the user has folded, which outlast the choice of another process. */
let folded: readonly string[] = [];

function ProcessesPanel({ run }: { run: Run }) {
  const { answer, question, error } = useQuery("processes", {}, { intervalMs: 500 });
  const [closed, setClosed] = useState(folded);
  const [selected, setSelected] = useState(run.id);
  folded = closed;
  if (error) return <Empty title="This cannot be answered">{error}</Empty>;
  if (!answer) return null;

  const parents = new Set(
    answer.rows.filter((row, index) => (answer.rows[index + 1]?.depth ?? 0) > row.depth).map(idOf),
  );
  let hiddenBelow = Infinity;
  const rows = answer.rows.filter((row) => {
    if (row.depth > hiddenBelow) return false;
    hiddenBelow = closed.includes(idOf(row)) ? row.depth : Infinity;
    return true;
  });
  const isLive = answer.rows.some((row) => row.run?.live);
  const open = (row: Process) => {
    openRun(idOf(row));
    activeView.set(row.highestResidentBytes === undefined ? "" : "resident");
  };
  return (
    <>
      <div class="toolbar">
        <Sum tree={answer} isLive={isLive} />
        <span class="spacer" />
        <span class="muted small">Double-click a process, or press Enter, to open its run.</span>
      </div>
      {answer.missing > 0 && (
        <Notice>This server lacks {plural(answer.missing, "process", "processes")} of the tree.</Notice>
      )}
      <Table<Process>
        label="Processes"
        columns={columns(answer, isLive)}
        rows={rows}
        rowKey={idOf}
        question={question}
        selected={selected}
        onSelect={(row) => setSelected(idOf(row))}
        onOpen={open}
        tree={{
          depth: (row) => row.depth,
          expanded: (row) => (parents.has(idOf(row)) ? !closed.includes(idOf(row)) : undefined),
          setExpanded: (row, expanded) =>
            setClosed([...closed.filter((id) => id !== idOf(row)), ...(expanded ? [] : [idOf(row)])]),
        }}
      />
    </>
  );
}

function hasRelatives(run: Run): boolean {
  return (runs.value ?? []).some((other) => {
    if (other.id === run.id || other.treeId !== run.treeId || other.host !== run.host) return false;
    const isByBirth = other.parentProcessId === run.processId || other.processId === run.parentProcessId;
    return run.treeId !== "" || (isByBirth && run.processId !== 0 && other.processId !== 0);
  });
}

export const processesView: View = {
  id: "processes",
  title: "Processes",
  available: hasRelatives,
  Panel: ProcessesPanel,
};
