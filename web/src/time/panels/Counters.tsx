import { ABSENT, abridge, formatTime } from "../../lib/format";
import type { AnswerOf } from "../../net/messages";
import { useQuery } from "../../state/query";
import { Empty } from "../../ui/notices";
import { Table } from "../../ui/Table";
import { type SortedColumn, useSorted } from "../../ui/use-sorted";
import { formatValue } from "../chart/layout";
import { Thinned } from "../notes";
import { askedScope } from "../state";

type Row = AnswerOf<"counters">["counters"][number];

const figure = (id: "sum" | "mean" | "min" | "max" | "last", label: string, title: string): SortedColumn<Row> => ({
  ...{ id, label, title, width: 116 },
  by: (row) => row[id] ?? -Infinity,
  cell: (row) => (row[id] === undefined ? ABSENT : formatValue(row[id])),
});

const columns = (label: string): SortedColumn<Row>[] => [
  {
    id: "name",
    label,
    by: (row) => row.name,
    cell: (row) => (
      <>
        <i class="swatch" style={{ color: row.gauge ? "var(--rss)" : "var(--churn)" }} />
        <span class="clip">{abridge(row.name)}</span>
        {row.gauge && <span class="badge">gauge</span>}
      </>
    ),
  },
  figure("sum", "Sum", "Over the frames that the range touches"),
  figure("mean", "Mean", "Of a counter per frame, or of the values that a gauge was given"),
  figure("min", "Min", "Of a counter in one frame, or of the values that a gauge was given"),
  figure("max", "Max", "Of a counter in one frame, or of the values that a gauge was given"),
  figure("last", "Last", "A gauge's value at the end of the range"),
];

export function Counters({ hasFrames }: { hasFrames: boolean }) {
  const { answer, question, error } = useQuery("counters", {}, { scope: askedScope.value, intervalMs: 250 });
  const covered = askedScope.value && answer?.coverage;
  const grain = hasFrames ? "frame" : "second";
  // The heading stays in sight however many rows there are.
  const heading = covered
    ? `Counted by the ${grain}: ${formatTime(covered.fromNs, 1e6)} – ${formatTime(covered.toNs, 1e6)}`
    : "Counter";
  const sorted = useSorted(columns(heading), answer?.counters ?? [], "name", question);
  if (error) return <Empty title="No counters">{error}</Empty>;
  return (
    <>
      <Thinned stretches={answer?.thinned} />
      {answer?.counters.length === 0 ? (
        <Empty title={askedScope.value ? "Nothing was counted in this range" : "This run has no counters"}>
          <p>
            <code>heapline::counter!("draw calls", 1)</code> adds up in each frame, and{" "}
            <code>heapline::gauge!("entities", n)</code> keeps its last value.
          </p>
        </Empty>
      ) : (
        <Table label="Counters" {...sorted} rowKey={(row) => `${row.gauge} ${row.name}`} />
      )}
    </>
  );
}
