import { useMemo, useState } from "preact/hooks";
import { formatCount, plural } from "../lib/format";
import { useCommands } from "../state/commands";
import { heapScope, survivorScope } from "../state/filters";
import { useQuery } from "../state/query";
import { isOffered, MEASURES, QUESTIONS, shownMeasure, shownQuestion } from "../state/questions";
import type { Run } from "../state/runs";
import { navigate } from "../state/url";
import type { View } from "../state/view";
import { Button } from "../ui/controls";
import { Empty } from "../ui/notices";
import { Split } from "../ui/Split";
import { type Column, Table } from "../ui/Table";
import { figureColumn } from "./columns";
import { BoxDetails, drillPatch, RowDetails, useRow } from "./Details";
import { Findings } from "./Findings";
import { useHeapFlame } from "./flame-data";
import { HeapFlame } from "./HeapFlame";
import { HeapToolbar } from "./HeapToolbar";
import { CoverageNotes, describeCoverage, NothingFound } from "./notes";
import { PeakLine } from "./PeakLine";
import { type Row, SiteName } from "./SiteName";
import {
  deselect,
  group,
  hideFindings,
  layout,
  PROMPT_MS,
  reversed,
  selectedBox,
  selectedRow,
  selectRow,
  sort,
} from "./state";
import { findTwins, tellingFrames } from "./twins";
import "./heap.css";
import "./panes.css";

const PAGE = 100;
const TOLD_APART = 40;

function HeapPanel({ run }: { run: Run }) {
  const [question, measure] = [shownQuestion.value, shownMeasure.value];
  const scope = question.survivors ? survivorScope.value : heapScope.value;
  const measures = [...question.measures, ...question.beside].filter(isOffered);
  const sortable = question.survivors || question.scanned ? question.measures : measures;
  const sortedBy = sortable.find(({ id }) => id === sort.value) ?? measure;
  const byName = sort.value === "name";
  const [limit, setLimit] = useState(PAGE);

  const query = {
    metric: sortedBy.metric,
    group: group.value.grouping,
    byName,
    reversed: reversed.value,
    limit,
    // The first question lists every site; the others, those that they are about.
    nonzero: question !== QUESTIONS[0] && sortedBy === measure,
  };
  const sites = useQuery("sites", query, { scope, intervalMs: PROMPT_MS });
  const flame = useHeapFlame(measure, scope, layout.value !== "table");
  const selected = useRow(group.value, selectedRow.value, scope, measure.metric);
  const hasSelection = selectedRow.value !== undefined || selectedBox.value !== "";
  useCommands("Heap", [{ keys: ["escape"], label: "Close the details", run: () => hasSelection && deselect() }]);

  const table = sites.answer;
  const rows = table?.rows ?? [];
  // The rows are named after the grouping that they answer, which for a moment may not be the chosen one.
  const stale = sites.request?.query.group !== group.value.grouping;
  // Stacks are large, so they are asked for apart from the figures, and seldom.
  const hasTwins = findTwins(rows.slice(0, TOLD_APART)).length > 0 && ["site", "stack"].includes(group.value.id);
  const stacks = useQuery("sites", hasTwins ? { ...query, limit: TOLD_APART, stacks: true } : undefined, {
    scope,
    intervalMs: 2000,
  });
  const via = useMemo(() => tellingFrames(stacks.answer?.rows ?? []), [stacks.answer]);
  const viaIsFresh = stacks.request?.query.group === group.value.grouping;
  const step = (direction: 1 | -1) => {
    const index = rows.findIndex(({ key }) => key === selectedRow.value);
    const row = rows.at(index < 0 ? Math.min(direction, 0) : (index + direction) % rows.length);
    if (row) selectRow(row);
  };

  const when = run.overview.hasTimeline && table?.coverage && !question.moment ? describeCoverage(table.coverage) : "";
  const columns: Column<Row>[] = [
    {
      id: "name",
      label: group.value.label,
      sortable: true,
      cell: (row) => <SiteName row={row} group={group.value} via={viaIsFresh ? via.get(row.key) : undefined} />,
      total: (
        <>
          Total
          <span class="place clip">
            {table && plural(table.rowCount, group.value.id)} {when}
          </span>
        </>
      ),
    },
    ...measures.map((each) => ({
      ...figureColumn(each, table?.total, each === sortedBy ? rows : undefined),
      sortable: sortable.includes(each),
      spare: each !== measure,
    })),
  ];
  const sortColumn = byName ? "name" : sortedBy.id;
  const siteTable = (
    <Table
      label="Sites"
      columns={columns}
      rows={stale ? [] : rows}
      rowKey={(row) => row.key}
      question={stale ? "" : sites.question}
      sort={{ column: sortColumn, ascending: byName !== reversed.value }}
      onSort={(id) =>
        navigate({
          ...sort.patch(id === measure.id ? "" : id),
          ...reversed.patch(id === sortColumn && !reversed.value),
        })
      }
      selected={selectedRow.value}
      onSelect={selectRow}
      onOpen={(row) => navigate(drillPatch(group.value, row.key))}
      footer={
        table &&
        table.rowCount > rows.length && (
          <>
            {formatCount(table.rowCount - rows.length)} more
            <Button onClick={() => setLimit(limit * 4)}>Show more</Button>
          </>
        )
      }
    />
  );
  const drawn = Object.values(MEASURES).find(({ metric }) => metric === flame.metric) ?? measure;
  // Kept from render to render, so that other panels' updates do not paint it again.
  const graph = useMemo(
    () =>
      !flame.answer ? null : !flame.nodes.total.some(Boolean) ? (
        <NothingFound title={question.nothing} />
      ) : (
        <HeapFlame flame={flame.answer} nodes={flame.nodes} measure={drawn} stack={selected.row?.stack} />
      ),
    [flame.answer, drawn, question, selected.row],
  );

  let answer = <Split direction="column" share={0.45} first={graph} second={layout.value === "both" && siteTable} />;
  if (layout.value === "table") answer = siteTable;
  if (table?.rowCount === 0) answer = <NothingFound title={question.nothing} />;
  if (sites.error) answer = <Empty title="This cannot be answered">{sites.error}</Empty>;

  const details = flame.selectedPath ? (
    <BoxDetails path={flame.selectedPath} measure={measure} scope={scope} onClose={deselect} />
  ) : (
    selectedRow.value !== undefined && <RowDetails {...selected} group={group.value} onClose={deselect} />
  );
  return (
    <>
      <HeapToolbar run={run} onStep={step} />
      <Split
        direction="row"
        share={0.69}
        first={
          <>
            <CoverageNotes coverage={table?.coverage} />
            {measure === MEASURES.peakBytes && <PeakLine />}
            {answer}
          </>
        }
        second={
          details ||
          (run.overview.hasTimeline && !hideFindings.value && (
            <Findings run={run} onClose={() => hideFindings.set(true)} />
          ))
        }
      />
    </>
  );
}

export const heapView: View = {
  id: "heap",
  title: "Heap",
  available: (run) => run.overview.pools.length > 0 || (run.live && run.overview.metrics.length > 0),
  Panel: HeapPanel,
};
