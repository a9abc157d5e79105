import type { ComponentChildren } from "preact";
import { useMemo, useState } from "preact/hooks";
import type { Diff, DiffRow, Flame } from "../generated/heapline/v1/view_pb";
import type { FlameBox } from "../lib/flame-layout";
import { formatChange, plural, signed } from "../lib/format";
import { keyOf } from "../lib/names";
import type { Plain } from "../net/messages";
import { useCommands } from "../state/commands";
import { type Group, isFiltered, NO_FILTERS } from "../state/filters";
import { figure, type Measure } from "../state/questions";
import { palette } from "../state/theme";
import { navigate, textParam } from "../state/url";
import { Button } from "../ui/controls";
import { Facts } from "../ui/Facts";
import { FlameGraph } from "../ui/FlameGraph";
import { Empty } from "../ui/notices";
import { Pane } from "../ui/Pane";
import { changeColour } from "../ui/paint";
import { Split } from "../ui/Split";
import { type Column, Table } from "../ui/Table";
import { toNodes } from "./flame-data";
import { NothingFound } from "./notes";
import { type Frame, rowName, SiteName } from "./SiteName";
import { LineFigures } from "./Source";
import { Stack } from "./Stack";

type Row = Plain<DiffRow>;

const focus = textParam("compare.focus");

export function ChangeLegend() {
  return (
    <span class="legend" title="In this run, against the base">
      <i class="key" style={{ background: changeColour(1, palette.value) }} /> More
      <i class="key" style={{ background: changeColour(-1, palette.value) }} /> Less
    </span>
  );
}

function NoDifference({ measure, total }: { measure: Measure; total: number }) {
  return (
    <Empty title={`No difference${isFiltered.value ? " under these filters" : ""}`}>
      <p>{`${measure.label}: ${measure.format(total)} in both runs.`}</p>
      {isFiltered.value && <Button onClick={() => navigate(NO_FILTERS)}>Clear filters</Button>}
    </Empty>
  );
}

interface Props {
  diff: Plain<Diff> | undefined;
  /** Those of its rows to list. */
  rows: readonly Row[];
  flame: Plain<Flame> | undefined;
  question: string;
  measure: Measure;
  group: Group;
  /** The boxes are as wide as their changes, and not as both runs together. */
  changesOnly?: boolean;
  /** A sentence on the changes that `diff` has no rows for. */
  aboutTheRest: string;
  source?(frame: Frame): ComponentChildren;
}

/** One run against another, as a flame graph and a table. */
export function Comparison(props: Props) {
  const { diff, rows, flame: graph, question, measure, group, changesOnly, aboutTheRest, source } = props;
  const nodes = useMemo(() => toNodes(graph), [graph]);
  const [selectedKey, setSelectedKey] = useState<string>();
  const [selectedBox, setSelectedBox] = useState<string>();

  useCommands("Compare", [
    { keys: ["escape"], label: "Close the details", run: () => selectedKey !== undefined && setSelectedKey(undefined) },
  ]);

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
      spare: true,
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

  const value = (box: FlameBox) => graph?.value[box.node + 1] ?? 0;
  const matches = (box: FlameBox) => graph?.functions[graph.function[box.node + 1] ?? 0]?.matches === true;
  const isMarked = graph?.functions.some((entry) => entry.matches);
  const flame = (
    <FlameGraph
      label={`${measure.label}, this run against the base`}
      nodes={nodes}
      keep={matches}
      highlight={(box) => !isMarked || matches(box)}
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
            !changesOnly && ["Base", measure.format((box.total - value(box)) / 2)],
            !changesOnly && ["This run", measure.format((box.total + value(box)) / 2)],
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
      question={question}
      selected={selectedKey}
      onSelect={(row) => setSelectedKey(row.key)}
      footer={
        diff &&
        diff.rowCount > diff.rows.length &&
        `${plural(diff.rowCount - diff.rows.length, "smaller change")}. ${aboutTheRest}`
      }
    />
  );
  let content = <Split direction="column" share={0.42} first={flame} second={list} />;
  if (diff?.sites === 0) content = <NothingFound title="Neither run has anything" />;
  else if (diff?.rowCount === 0) content = <NoDifference measure={measure} total={after} />;
  const details = selected && (
    <Pane title={rowName(selected)} onClose={() => setSelectedKey(undefined)}>
      {selected.site === undefined && <p class="muted">Only in the base.</p>}
      {/* A site or stack stands for all that have its names, on whichever line. */}
      <LineFigures.Provider value={{ measure, scope: { site: undefined, stack: undefined } }}>
        <Stack
          key={selected.key}
          frames={selected.stack}
          chosen={selected.blamed && keyOf(selected.blamed)}
          source={selected.site === undefined ? () => null : source}
        />
      </LineFigures.Provider>
    </Pane>
  );
  return (
    <div class="fill compare">
      <Split direction="row" share={0.69} first={content} second={details} />
    </div>
  );
}
