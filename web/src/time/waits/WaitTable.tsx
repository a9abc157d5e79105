import { useState } from "preact/hooks";
import { formatDuration, plural } from "../../lib/format";
import { useQuery } from "../../state/query";
import type { Run } from "../../state/runs";
import { Select } from "../../ui/controls";
import { Empty } from "../../ui/notices";
import { Pane } from "../../ui/Pane";
import { Split } from "../../ui/Split";
import { Table } from "../../ui/Table";
import { type SortedColumn, useSorted } from "../../ui/use-sorted";
import { askedScope } from "../state";
import { endedBy, kindLabel } from "./kinds";
import {
  figureColumns,
  goToLongest,
  KindName,
  MOST_ROWS,
  nameOf,
  PlaceName,
  partyCell,
  Side,
  WaitNotes,
  type Waits,
} from "./parts";
import { kind, search } from "./state";

type Row = Waits["rows"][number];

const keyOf = ({ kind, place }: Row) =>
  [kind, place?.thread, place?.call, ...(place?.stack ?? []).map((frame) => `${frame.function}:${frame.line}`)].join();

export function KindPicker() {
  const { answer } = useQuery("waits", { limit: 1 }, { scope: askedScope.value, intervalMs: 2000 });
  const kinds = new Set([...(answer?.kinds ?? []).map(({ kind }) => kind), kind.value]);
  const options = [...kinds].flatMap((value) => (value === undefined ? [] : { value, label: kindLabel(value) }));
  options.sort((a, b) => a.label.localeCompare(b.label));
  return (
    <Select
      label="Kind"
      value={kind.value}
      options={[{ value: undefined, label: "any" }, ...options]}
      onChange={kind.set}
    />
  );
}

/** Where threads waited, by stack; only in this lane if one is given. */
export function WaitTable({ run, lane }: { run: Run; lane?: number }) {
  const query = { kinds: kind.value === undefined ? [] : [kind.value], lane, limit: MOST_ROWS, stacks: true };
  const scope = { ...askedScope.value, search: search.value };
  const { answer, question, error } = useQuery("waits", query, { scope, intervalMs: 400 });
  const [selected, setSelected] = useState<string>();
  const columns: SortedColumn<Row>[] = [
    {
      id: "place",
      label: "Waiting in",
      by: (row) => nameOf(row.place),
      cell: (row) => <PlaceName place={row.place} />,
    },
    {
      id: "kind",
      label: "For",
      width: 92,
      by: (row) => kindLabel(row.kind),
      cell: (row) => <KindName kind={row.kind} />,
    },
    ...figureColumns<Row>(answer?.waitNs ?? 0),
    {
      id: "ender",
      label: "Ended by",
      by: (row) => row.enders[0]?.place?.shortName ?? "~",
      cell: (row) => partyCell(row.enders),
    },
  ];
  const sorted = useSorted(columns, answer?.rows ?? [], "waitNs", question);
  if (error) return <Empty title="No waits">{error}</Empty>;
  if (!answer) return null;
  const open = answer.rows.find((row) => keyOf(row) === selected);
  const isFiltered = search.value !== "" || kind.value !== undefined;
  const table = (
    <Table
      label="Waits"
      {...sorted}
      rowKey={keyOf}
      selected={selected}
      onSelect={(row) => setSelected(keyOf(row))}
      onOpen={(row) => goToLongest(row.figures)}
      footer={answer.rowCount > MOST_ROWS && `The longest ${MOST_ROWS} of ${plural(answer.rowCount, "row")}`}
    />
  );
  const details = open && (
    <Pane title={nameOf(open.place)} fullName={open.place?.function} onClose={() => setSelected(undefined)}>
      <Side title="Waiting on" party={open} />
      {open.enders.map((ender, index) => (
        <Side key={index} title={endedBy(open.kind)} party={ender} />
      ))}
    </Pane>
  );
  return (
    <>
      <WaitNotes run={run} waits={answer} />
      {answer.rows.length === 0 ? (
        <Empty title={isFiltered ? "No wait passes the filters" : "No thread waited in this range"} />
      ) : (
        <Split direction="row" share={0.7} first={table} second={details} />
      )}
      <footer class="sample-counts muted number">
        {answer.kinds.map(({ kind, waitNs }) => (
          <span key={kind}>{`${kindLabel(kind)} ${formatDuration(waitNs)}`}</span>
        ))}
      </footer>
    </>
  );
}
