import { Metric } from "../../generated/heapline/v1/view_pb";
import { ABSENT, abridge, fileName, formatBytes, formatCount, formatTime, signed } from "../../lib/format";
import type { AnswerOf } from "../../net/messages";
import { heapEstimated } from "../../state/estimates";
import { useQuery } from "../../state/query";
import { navigate } from "../../state/url";
import { Empty, Notice } from "../../ui/notices";
import { type Column, Table } from "../../ui/Table";
import { askedScope } from "../state";

type Row = AnswerOf<"sites">["rows"][number];

interface Props {
  /** Only this thread's sites. */
  thread?: string;
}

/** The sites that allocated in the range. The heap is known only from cut to cut, so the server widens the range. */
export function Allocations({ thread }: Props) {
  const query = { metric: Metric.ALLOCATED_BYTES, nonzero: true, limit: 200 };
  const { answer, question, error } = useQuery("sites", query, {
    scope: { ...askedScope.value, thread },
    intervalMs: 250,
  });
  if (error) return <Empty title="No allocations">{error}</Empty>;
  if (!answer) return null;
  const { coverage, total, rows } = answer;
  const figure = (
    id: "allocations" | "allocatedBytes" | "growthBytes",
    label: string,
    format: (value: number) => string,
  ) => ({
    ...{ id, label, width: 104 },
    cell: ({ figures }: Row) => (figures?.[id] === undefined ? ABSENT : heapEstimated(format)(figures[id])),
    total: total?.[id] === undefined ? ABSENT : heapEstimated(format)(total[id]),
  });
  const covered = coverage && `${formatTime(coverage.fromNs, 1e6)} – ${formatTime(coverage.toNs, 1e6)}`;
  const columns: Column<Row>[] = [
    {
      id: "site",
      label: "Site",
      total: (
        <span class="clip">{`All${thread ? ` on ${abridge(thread, 40)}` : ""} between the cuts at ${covered}`}</span>
      ),
      cell: ({ label, blamed, zone, thread }) => (
        <>
          <span class="name clip" title={abridge(blamed?.function ?? label)}>
            {abridge(label)}
          </span>
          {zone && <span class="badge">in {abridge(zone, 40)}</span>}
          <span class="place clip">
            {[blamed?.file && `${fileName(blamed.file)}:${blamed.line}`, thread]
              .filter(Boolean)
              .map((text) => abridge(`${text}`, 60))
              .join(" · ")}
          </span>
        </>
      ),
    },
    figure("allocations", "Blocks", formatCount),
    {
      ...figure("allocatedBytes", "Allocated", formatBytes),
      share: ({ figures }) => (figures?.allocatedBytes ?? 0) / (total?.allocatedBytes || 1),
    },
    {
      ...figure("growthBytes", "Growth", signed(formatBytes)),
      title: "Live bytes at the end minus those at the start",
    },
  ];
  return (
    <>
      {coverage?.notes.map((note) => (
        <Notice key={note}>{note}</Notice>
      ))}
      {rows.length === 0 ? (
        <Empty title="Nothing was allocated">{`Between the cuts at ${covered}${thread ? `, on ${abridge(thread, 40)}` : ""}.`}</Empty>
      ) : (
        <Table
          label="Allocations"
          columns={columns}
          rows={rows}
          question={question}
          rowKey={(row) => row.key}
          sort={{ column: "allocatedBytes" }}
          onOpen={(row) => navigate({ view: undefined, group: undefined, metric: "allocated-bytes", row: row.key })}
          footer="Double-click a site, or press Enter, to see its stack."
        />
      )}
    </>
  );
}
