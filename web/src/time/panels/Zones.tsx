import { ABSENT, abridge, fileName, formatBytes, formatCount, formatDuration, formatInteger } from "../../lib/format";
import type { AnswerOf } from "../../net/messages";
import { heapEstimated } from "../../state/estimates";
import { useQuery } from "../../state/query";
import type { Run } from "../../state/runs";
import { palette } from "../../state/theme";
import { Button } from "../../ui/controls";
import { Empty } from "../../ui/notices";
import { Table } from "../../ui/Table";
import { type SortedColumn, useSorted } from "../../ui/use-sorted";
import { zoneColour } from "../colours";
import { Thinned } from "../notes";
import { askedScope, reveal, selectZone, zoneSearch } from "../state";

type Row = AnswerOf<"zones">["zones"][number];

const MOST_ROWS = 2000;

function goToLongest({ longestLane: lane, longestStartNs: start, maxNs }: Row) {
  selectZone({ lane, start }, maxNs);
  reveal({ start, end: start + maxNs });
}

function columnsFor(rows: readonly Row[]): SortedColumn<Row>[] {
  const hasSpans = rows.some((row) => row.spans);
  const figure = (id: string, label: string, title: string, by: (row: Row) => number, format = formatDuration) => ({
    ...{ id, label, title, by, width: hasSpans ? 72 : 84 },
    cell: (row: Row) => format(by(row)),
    faint: (row: Row) => by(row) === 0,
  });
  const withShare = (column: ReturnType<typeof figure>) => {
    const most = Math.max(...rows.map(column.by), 1);
    return { ...column, share: (row: Row) => column.by(row) / most };
  };
  const quantile = (id: string, label: string, by: (row: Row) => number) => ({
    ...figure(id, label, "≈ marks a figure from summaries, which may be off by 1.6%", by),
    cell: (row: Row) => `${row.approximate ? "≈ " : ""}${formatDuration(by(row))}`,
  });
  const name = (row: Row) => (
    <>
      <i class="swatch" style={{ color: zoneColour(row, palette.value) }} />
      <span class="name clip" title={abridge(row.name)}>
        {abridge(row.shortName)}
      </span>
      {row.gcPause && <span class="badge">GC</span>}
      {row.open > 0 && <span class="badge">{formatInteger(row.open)} open</span>}
      {row.file && <span class="place clip">{`${abridge(fileName(row.file))}:${row.line}`}</span>}
    </>
  );
  const longest = (row: Row) => (
    <button
      type="button"
      class="link"
      tabIndex={-1}
      title="Go to the longest one (Enter)"
      onClick={() => goToLongest(row)}
    >
      {formatDuration(row.maxNs)}
    </button>
  );
  // The other figures of a span that is polled count each poll.
  const spanColumns = [
    figure("spans", "Spans", "Spans that were closed in the range", (row) => row.spans?.closed ?? 0, formatCount),
    figure(
      "latency",
      "Latency",
      "The mean time from a span's creation until it closed",
      (row) => row.spans?.meanNs ?? 0,
    ),
    figure("worst", "Slowest", "The longest such time", (row) => row.spans?.maxNs ?? 0),
    figure("open", "Open", "Spans that were open at the end of the range", (row) => row.spans?.open ?? 0, formatCount),
  ].map((column) => ({
    ...column,
    cell: (row: Row) => (row.spans && (row.spans.closed || column.id === "open") ? column.cell(row) : ABSENT),
  }));
  const allocated = "On the heap, nested zones included";
  return [
    { id: "name", label: "Zone", by: (row) => row.shortName, cell: name },
    figure("count", "Count", "Zones that begin in the range", (row) => row.count, formatCount),
    withShare(figure("total", "Total", "Nested zones included", (row) => row.totalNs)),
    withShare(figure("self", "Self", "Without nested zones", (row) => row.selfNs)),
    quantile("median", "Median", (row) => row.medianNs),
    quantile("p99", "p99", (row) => row.p99Ns),
    { ...figure("max", "Max", "The longest one", (row) => row.maxNs), cell: longest },
    ...(hasSpans ? spanColumns : []),
    ...(rows.some((row) => row.allocatedBytes !== undefined)
      ? [
          figure("blocks", "Blocks", allocated, (row) => row.allocations ?? 0, heapEstimated(formatCount)),
          withShare(
            figure("bytes", "Allocated", allocated, (row) => row.allocatedBytes ?? 0, heapEstimated(formatBytes)),
          ),
        ]
      : []),
  ];
}

interface Props {
  run: Run;
  highlighted?: string;
  onHighlight(name: string | undefined): void;
}

export function Zones({ run, highlighted, onHighlight }: Props) {
  const query = { filter: zoneSearch.value, limit: MOST_ROWS };
  const { answer, question, error } = useQuery("zones", query, { scope: askedScope.value, intervalMs: 250 });
  const rows = answer?.zones ?? [];
  const sorted = useSorted(columnsFor(rows), rows, "self", question);
  if (error) return <Empty title="No zone statistics">{error}</Empty>;
  return (
    <>
      <Thinned stretches={answer?.thinned} />
      {answer && rows.length === 0 ? (
        <NoZones run={run} names={answer.names} />
      ) : (
        <Table
          label="Zone statistics"
          {...sorted}
          rowKey={(row) => row.name}
          selected={highlighted}
          onSelect={(row, clicked) => onHighlight(clicked && row.name === highlighted ? undefined : row.name)}
          onOpen={goToLongest}
          footer={
            answer &&
            answer.matching > rows.length &&
            `The ${formatInteger(rows.length)} with the most time, of ${formatInteger(answer.matching)}`
          }
        />
      )}
    </>
  );
}

function NoZones({ run, names }: { run: Run; names: number }) {
  const { capture } = run.overview;
  if (names > 0) {
    return (
      <Empty title={`No zone matches “${abridge(zoneSearch.value, 60)}”`}>
        <Button onClick={() => zoneSearch.set("")}>Clear the search</Button>
      </Empty>
    );
  }
  if (capture?.zonesOn === false) {
    return (
      <Empty title="Zones are switched off">
        <p>
          {run.live ? "Turn them on with the switch above. " : ""}
          <code>HEAPLINE_ZONES</code> sets how a program starts.
        </p>
      </Empty>
    );
  }
  if (capture?.zones)
    return <Empty title="No zone begins in this range">Select a longer range, or click a zone.</Empty>;
  return (
    <Empty title="This run has no zones">
      <p>
        Time a scope by putting <code>heapline::zone!("update");</code> at its start.
      </p>
    </Empty>
  );
}
