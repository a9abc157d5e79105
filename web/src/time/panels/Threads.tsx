import { ABSENT, abridge, formatCount, formatDuration } from "../../lib/format";
import { span } from "../../lib/range";
import type { AnswerOf } from "../../net/messages";
import { useQuery } from "../../state/query";
import type { Run } from "../../state/runs";
import { extent, scope } from "../../state/time";
import { Empty } from "../../ui/notices";
import { Table } from "../../ui/Table";
import { type SortedColumn, useSorted } from "../../ui/use-sorted";
import { Caveat, Thinned, whyNoSwitches } from "../notes";
import { askedScope } from "../state";

type Row = AnswerOf<"threads">["threads"][number];

const time = (id: "zoneNs" | "waitingNs" | "preemptedNs", label: string, title: string): SortedColumn<Row> => ({
  ...{ id, label, title, width: 116 },
  by: (row) => row[id] ?? -1,
  cell: (row) => (row[id] === undefined ? ABSENT : formatDuration(row[id])),
  share: (row) => (row[id] ?? 0) / (span(scope.peek() ?? extent.peek()) || 1),
});

const COLUMNS: SortedColumn<Row>[] = [
  {
    id: "name",
    label: "Thread",
    by: (row) => row.name,
    cell: (row) => (
      <>
        <span class="clip">{abridge(row.name)}</span>
        <span class="muted number">{row.threadId ?? "track"}</span>
      </>
    ),
  },
  time("zoneNs", "In zones", "Time inside any zone"),
  time("waitingNs", "Waiting", "Off the CPU by its own choice: asleep, or blocked on a lock or on I/O"),
  time("preemptedNs", "Preempted", "Off the CPU although it could have run"),
  {
    id: "samples",
    label: "CPU periods",
    width: 116,
    by: (row) => row.samples,
    cell: (row) => formatCount(row.samples),
  },
];

export function Threads({ run }: { run: Run }) {
  const { answer, question, error } = useQuery("threads", {}, { scope: askedScope.value, intervalMs: 250 });
  const sorted = useSorted(COLUMNS, answer?.threads ?? [], "zoneNs", question);
  if (error) return <Empty title="No thread times">{error}</Empty>;
  return (
    <>
      <Caveat clause={whyNoSwitches(run)} />
      <Thinned stretches={answer?.thinned} />
      {answer?.threads.length === 0 ? (
        <Empty title="No thread recorded anything in this range" />
      ) : (
        <Table label="Threads" {...sorted} rowKey={(row) => String(row.lane)} />
      )}
    </>
  );
}
