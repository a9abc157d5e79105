import { useMemo, useState } from "preact/hooks";
import type { DiffRow } from "../generated/heapline/v1/view_pb";
import type { FlameBox } from "../lib/flame-layout";
import { formatChange, formatCount, plural, signed } from "../lib/format";
import { keyOf } from "../lib/names";
import type { Plain } from "../net/messages";
import { useCommands } from "../state/commands";
import { GROUPS, heapScope, isFiltered, NO_FILTERS } from "../state/filters";
import { useQuery } from "../state/query";
import { figure, isOffered, MEASURES, type Measure } from "../state/questions";
import { type Run, runName, runOrigin, runs } from "../state/runs";
import { palette } from "../state/theme";
import { flagParam, navigate, perRun, textParam } from "../state/url";
import type { View } from "../state/view";
import { Button, Select } from "../ui/controls";
import { Facts } from "../ui/Facts";
import { FlameGraph } from "../ui/FlameGraph";
import { Empty } from "../ui/notices";
import { Pane } from "../ui/Pane";
import { changeColour } from "../ui/paint";
import { Split } from "../ui/Split";
import { type Column, Table } from "../ui/Table";
import { Filters, PoolPicker } from "./Filters";
import { toNodes } from "./flame-data";
import { CoverageNotes, NothingFound } from "./notes";
import { rowName, SiteName } from "./SiteName";
import { LineMeasure } from "./Source";
import { Stack } from "./Stack";

type Row = Plain<DiffRow>;

const ROWS = 200;
const M = MEASURES;
const COMPARED = [M.liveBytes, M.liveBlocks, M.peakBytes, M.allocatedBytes, M.allocations, M.temporaries, M.reallocs];

const baseParam = perRun(textParam("compare.base"));
const metricParam = textParam("compare.metric");
const groupParam = textParam("compare.group");
const focus = textParam("compare.focus");
const changesOnly = flagParam("compare.changes");

/** Runs that could be the base, best first: earlier ones of the same program, then its later ones. */
function candidates(run: Run) {
  const all = runs.value ?? [];
  const earlier = all.slice(all.findIndex(({ id }) => id === run.id) + 1);
  const ofProgram = [...earlier, ...all.toReversed()].filter(({ app }) => app === run.app);
  return [...new Set([...ofProgram, ...all])].filter(({ id }) => id !== run.id);
}

function NoDifference({ measure, total }: { measure: Measure; total: number }) {
  return (
    <Empty title={`No difference${isFiltered.value ? " under these filters" : ""}`}>
      <p>{`${measure.label}: ${measure.format(total)} in both runs.`}</p>
      {isFiltered.value && <Button onClick={() => navigate(NO_FILTERS)}>Clear filters</Button>}
    </Empty>
  );
}

function ComparePanel({ run }: { run: Run }) {
  const others = candidates(run);
  const base = (others.find(({ id }) => id === baseParam.value) ?? others[0])?.id ?? "";
  const measures = COMPARED.filter(isOffered);
  const measure = measures.find(({ id }) => id === metricParam.value) ?? measures[0] ?? M.liveBytes;
  const group = GROUPS.find(({ id }) => id === groupParam.value) ?? GROUPS[1];
  const options = { scope: heapScope.value, intervalMs: 500 };
  const { metric } = measure;
  const table = useQuery("diff", { base, metric, group: group.grouping, limit: ROWS, stacks: true }, options);
  const graph = useQuery("diffFlame", { base, metric, unchanged: !changesOnly.value, minShare: 0.0002 }, options);
  const nodes = useMemo(() => toNodes(graph.answer), [graph.answer]);
  const [selectedKey, setSelectedKey] = useState<string>();
  const [selectedBox, setSelectedBox] = useState<string>();

  useCommands("Compare", [
    { keys: ["escape"], label: "Close the details", run: () => selectedKey !== undefined && setSelectedKey(undefined) },
  ]);

  const diff = table.answer;
  const rows = diff?.rows ?? [];
  const selected = rows.find(({ key }) => key === selectedKey);
  const [before, after] = [figure(diff?.before, measure) ?? 0, figure(diff?.after, measure) ?? 0];
  const largest = Math.abs(rows[0]?.change ?? 1);
  const change = signed(measure.format);
  const columns: Column<Row>[] = [
    {
      id: "name",
      label: group.label,
      cell: (row) => <SiteName row={row} group={group} />,
      total: (
        <>
          Total <span class="place clip">{diff && `${plural(diff.rowCount, group.id)} changed`}</span>
        </>
      ),
    },
    {
      id: "change",
      label: "Change",
      width: 112,
      cell: (row) => <span class={row.change > 0 ? "more" : "less"}>{change(row.change)}</span>,
      share: (row) => Math.abs(row.change) / largest,
      total: diff && change(after - before),
    },
    {
      id: "relative",
      label: "%",
      width: 80,
      cell: (row) => formatChange(row.before, row.after),
      total: formatChange(before, after),
    },
    {
      id: "before",
      label: "Base",
      width: 92,
      cell: (row) => measure.format(row.before),
      total: diff && measure.format(before),
    },
    {
      id: "after",
      label: "This run",
      width: 92,
      cell: (row) => measure.format(row.after),
      total: diff && measure.format(after),
    },
  ];

  const value = (box: FlameBox) => graph.answer?.value[box.node + 1] ?? 0;
  const flame = (
    <FlameGraph
      label={`${measure.label}, this run against the base`}
      nodes={nodes}
      focus={focus.value}
      onFocus={(key) => focus.set(key)}
      selected={selectedBox}
      onSelect={({ key }) => setSelectedBox(key)}
      colour={(box, colours) => changeColour(value(box) / (box.total || 1), colours)}
      caption={(box) => change(value(box))}
      describe={(box) => (
        <Facts
          rows={[
            ["Change", change(value(box))],
            !changesOnly.value && ["Base", measure.format((box.total - value(box)) / 2)],
            !changesOnly.value && ["This run", measure.format((box.total + value(box)) / 2)],
          ]}
        />
      )}
    />
  );
  const list = (
    <Table
      label="Changes"
      columns={columns}
      rows={rows}
      rowKey={(row) => row.key}
      question={table.question}
      selected={selectedKey}
      onSelect={(row) => setSelectedKey(row.key)}
      footer={
        diff && diff.rowCount > ROWS && `${formatCount(diff.rowCount - ROWS)} smaller changes. Search to find them.`
      }
    />
  );
  let content = <Split direction="column" share={0.42} first={flame} second={list} />;
  if (diff?.sites === 0) content = <NothingFound title="Neither run has anything" />;
  else if (diff?.rowCount === 0) content = <NoDifference measure={measure} total={after} />;
  if (table.error) content = <Empty title="These runs cannot be compared">{table.error}</Empty>;
  const details = selected && (
    <Pane title={rowName(selected)} onClose={() => setSelectedKey(undefined)}>
      {selected.site === undefined && <p class="muted">Only in the base.</p>}
      <LineMeasure.Provider value={measure}>
        <Stack
          key={selected.key}
          frames={selected.stack}
          chosen={selected.blamed && keyOf(selected.blamed)}
          withSource={selected.site !== undefined}
        />
      </LineMeasure.Provider>
    </Pane>
  );
  return (
    <>
      <div class="toolbar">
        <PoolPicker run={run} />
        <Select
          label="Base"
          value={base}
          options={others
            .slice(0, 100)
            .map((other) => ({ value: other.id, label: `${runName(other)} · ${runOrigin(other)}` }))}
          onChange={baseParam.set}
        />
        <Select
          label="Show"
          value={measure.id}
          options={measures.map(({ id, label }) => ({ value: id, label }))}
          onChange={metricParam.set}
        />
        <Select
          label="Group by"
          value={group.id}
          options={GROUPS.map(({ id, label }) => ({ value: id, label }))}
          onChange={groupParam.set}
        />
        <Button
          title="Size the boxes by how much changed, instead of by both runs together"
          pressed={changesOnly.value}
          onClick={() => changesOnly.set(!changesOnly.value)}
        >
          Changes only
        </Button>
        <span class="legend" title="In this run, against the base">
          <i class="key" style={{ background: changeColour(1, palette.value) }} /> More
          <i class="key" style={{ background: changeColour(-1, palette.value) }} /> Less
        </span>
        <Filters />
      </div>
      <CoverageNotes coverage={diff?.coverage} />
      <div class="fill compare">
        <Split direction="row" share={0.69} first={content} second={details} />
      </div>
    </>
  );
}

export const compareView: View = {
  id: "compare",
  title: "Compare",
  available: (run) => run.overview.pools.length > 0 && (runs.value?.length ?? 0) > 1,
  Panel: ComparePanel,
};
