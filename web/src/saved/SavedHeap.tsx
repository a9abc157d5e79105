import { useMemo } from "preact/hooks";
import { figureColumn } from "../heap/columns";
import { RowFacts } from "../heap/Details";
import { toNetNodes } from "../heap/flame-data";
import { HeapFlame } from "../heap/HeapFlame";
import { CoverageNotes, describeCoverage } from "../heap/notes";
import { type Frame, type Row, rowName, SiteName } from "../heap/SiteName";
import { LineFigures, Listing } from "../heap/Source";
import { Stack } from "../heap/Stack";
import { deselect, selectedRow, selectRow } from "../heap/state";
import { tellingFrames } from "../heap/twins";
import { abridge, plural } from "../lib/format";
import { keyOf } from "../lib/names";
import { useCommands } from "../state/commands";
import { GROUPS, search } from "../state/filters";
import { figure, type Measure, measureOf, metricParam, QUESTIONS } from "../state/questions";
import type { Run } from "../state/runs";
import type { View } from "../state/view";
import { Select } from "../ui/controls";
import { Empty } from "../ui/notices";
import { Pane } from "../ui/Pane";
import { Split } from "../ui/Split";
import { type Column, Table } from "../ui/Table";
import { type Exchange, saved } from "./answers";
import { foundInFlame, foundRows, marked } from "./matching";
import { WithFindings } from "./SavedFindings";
import { Search } from "./Search";

/** The one of these answers that the address asks for, and a menu of them. */
export function chooseMetric<Of extends Exchange<"sites" | "diff">>(all: Of[]) {
  const measures = all.map(({ query }) => measureOf(query.metric));
  const index = Math.max(
    measures.findIndex(({ id }) => id === metricParam.value),
    0,
  );
  const options = measures.map(({ id, label, hint }) => ({ value: id, label, title: hint }));
  const measure = measures[index] as Measure;
  const menu = <Select label="Show" value={measure.id} options={options} onChange={metricParam.set} />;
  return { exchange: all[index] as Of, measure, menu };
}

/** Only a page that was asked to has any source. */
export function savedSource({ function: name, file, line }: Frame, measure: Measure) {
  const source = saved("source").find(
    ({ query }) =>
      query.metric === measure.metric && query.function === name && query.file === file && query.line === line,
  )?.answer;
  if (!source) return null;
  return (
    <div class="source">
      <LineFigures.Provider value={{ measure }}>
        {source.text.length > 0 && <Listing source={source} />}
      </LineFigures.Provider>
      {source.note && <p class="muted">{abridge(source.note)}</p>}
    </div>
  );
}

function SavedHeap({ run }: { run: Run }) {
  const { exchange, measure, menu } = chooseMetric(saved("sites"));
  const table = exchange.answer;
  const whole = saved("flame").find(({ query }) => query.metric === measure.metric)?.answer;
  const flame = useMemo(() => whole && marked(whole), [whole, search.value]);
  const nodes = useMemo(() => toNetNodes(flame), [flame]);
  const rows = useMemo(() => foundRows(table.rows), [table, search.value]);
  const via = useMemo(() => tellingFrames(table.rows), [table]);
  const selected = table.rows.find(({ key }) => key === selectedRow.value);
  useCommands("Heap", [{ keys: ["escape"], label: "Close the details", run: deselect }]);

  const question = QUESTIONS.find(({ measures }) => measures.includes(measure));
  const measures = [...(question?.measures ?? []), ...(question?.beside ?? [])];
  const when = run.overview.hasTimeline && table.coverage && !question?.moment ? describeCoverage(table.coverage) : "";
  const columns: Column<Row>[] = [
    {
      id: "name",
      label: "Site",
      cell: (row) => <SiteName row={row} group={GROUPS[0]} via={via.get(row.key)} />,
      total: (
        <>
          Total
          <span class="place clip">
            {plural(table.rowCount, "site")} {when}
          </span>
        </>
      ),
    },
    ...measures
      .filter((each) => figure(table.total, each) !== undefined)
      .map((each) => ({
        ...figureColumn(each, table.total, each === measure ? rows : undefined),
        sortable: false,
        spare: each !== measure,
      })),
  ];
  const [hidden, missing] = [table.rows.length - rows.length, table.rowCount - table.rows.length];
  const list = (
    <Table
      label="Sites"
      columns={columns}
      rows={rows}
      rowKey={(row) => row.key}
      question={`${measure.id} ${search.value}`}
      selected={selectedRow.value}
      onSelect={selectRow}
      footer={[
        hidden > 0 && `The search hides ${plural(hidden, "row")}.`,
        missing > 0 && `${plural(missing, "smaller site")} ${missing === 1 ? "is" : "are"} only in the total.`,
      ]
        .filter(Boolean)
        .join(" ")}
    />
  );
  const graph = flame && <HeapFlame flame={flame} nodes={nodes} measure={measure} stack={selected?.stack} />;
  const details = selected && (
    <Pane title={rowName(selected)} fullName={selected.blamed?.function} onClose={deselect}>
      <RowFacts row={selected} />
      <Stack
        key={selected.site}
        frames={selected.stack}
        chosen={selected.blamed && keyOf(selected.blamed)}
        source={(frame) => savedSource(frame, measure)}
      />
    </Pane>
  );
  const isMarked = flame?.functions.some(({ matches }) => matches);
  return (
    <>
      <div class="toolbar">
        {menu}
        <Search found={flame && isMarked ? measure.format(foundInFlame(flame)) : undefined} />
      </div>
      <WithFindings details={details}>
        <CoverageNotes coverage={table.coverage} />
        {table.rowCount === 0 ? (
          <Empty title={question?.nothing ?? "Nothing to show"} />
        ) : (
          <Split direction="column" share={0.45} first={graph} second={list} />
        )}
      </WithFindings>
    </>
  );
}

export const savedHeapView: View = {
  id: "heap",
  title: "Heap",
  available: () => saved("sites").length > 0,
  Panel: SavedHeap,
};
