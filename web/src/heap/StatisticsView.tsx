import { formatBytes, formatDuration, plural } from "../lib/format";
import { GROUPS, survivorScope } from "../state/filters";
import { useQuery } from "../state/query";
import { isOffered, MEASURES, type Measure } from "../state/questions";
import { type Run, runName, runOrigin, runs } from "../state/runs";
import { scope } from "../state/time";
import { flagParam, navigate, perRun, textParam } from "../state/url";
import type { View } from "../state/view";
import { Button, Segmented } from "../ui/controls";
import { Menu } from "../ui/Menu";
import { Empty } from "../ui/notices";
import { type Column, Table } from "../ui/Table";
import { figureColumn } from "./columns";
import { drillPatch } from "./Details";
import { Filters, LiveAtPicker, PoolPicker } from "./Filters";
import { HistogramCard } from "./HistogramCard";
import { CoverageNotes, NothingFound } from "./notes";
import { type Row, SiteName } from "./SiteName";

const STACKS = 200;
const [, BY_STACK] = GROUPS;

const LEAK_LABELS = new Map<Measure, string>([
  [MEASURES.liveBytes, "Leaked"],
  [MEASURES.liveBlocks, "Leaks"],
]);

const sort = textParam("statistics.sort");
const byStack = flagParam("statistics.stacks");
const wide = flagParam("statistics.wide");
/** The ids of more runs, between commas. */
const withParam = perRun(textParam("statistics.with"));

function MoreRuns({ run, added }: { run: Run; added: readonly string[] }) {
  const others = runs.value?.filter(({ id }) => id !== run.id).slice(0, 100) ?? [];
  if (others.length === 0) return null;
  const toggle = (id: string) =>
    withParam.set((added.includes(id) ? added.filter((other) => other !== id) : [...added, id]).join());
  return (
    <Menu
      label="Add other runs to these statistics"
      button={added.length ? plural(added.length + 1, "run") : "This run"}
    >
      <h3 class="heading">Add runs</h3>
      {others.map((other) => (
        <label key={other.id} class="check-line">
          <input type="checkbox" checked={added.includes(other.id)} onChange={() => toggle(other.id)} />
          <span class="clip">{runName(other)}</span>
          <span class="muted clip">{runOrigin(other)}</span>
        </label>
      ))}
    </Menu>
  );
}

function StatisticsPanel({ run }: { run: Run }) {
  const measures = [MEASURES.allocatedBytes, MEASURES.allocations, MEASURES.liveBytes, MEASURES.liveBlocks].filter(
    isOffered,
  );
  const sortedBy = measures.find(({ id }) => id === sort.value) ?? measures[0] ?? MEASURES.allocatedBytes;
  const added = withParam.value.split(",").filter(Boolean);
  const { answer, question, error } = useQuery(
    "statistics",
    { with: added, gprofng: wide.value, metric: sortedBy.metric, limit: STACKS },
    { scope: survivorScope.value, intervalMs: 500 },
  );
  const rows = answer?.stacks ?? [];
  const areLeaks = run.complete && !scope.value;
  const live = areLeaks ? "Leaks" : "Live blocks";
  const label = (measure: Measure) => (areLeaks && LEAK_LABELS.get(measure)) || measure.label;
  const isThinned =
    (answer?.coverage?.toNs ?? Infinity) < run.overview.thinnedUntilNs ||
    (answer?.coverage?.fromNs || Infinity) < run.overview.thinnedUntilNs;
  const columns: Column<Row>[] = [
    {
      id: "stack",
      label: "Stack",
      cell: (row) => <SiteName row={row} group={BY_STACK} />,
      total: (
        <>
          Total
          <span class="place clip">
            {answer && plural(answer.stackCount, "stack")}
            {answer?.peak && ` · ${added.length ? "highest " : ""}peak ${MEASURES.peakBytes.format(answer.peak.bytes)}`}
          </span>
        </>
      ),
    },
    ...measures.map((measure) => ({
      ...figureColumn(measure, answer?.total, measure === sortedBy ? rows : undefined),
      label: label(measure),
    })),
  ];
  const table = (
    <Table
      label="Stacks"
      columns={columns}
      rows={rows}
      rowKey={(row) => row.key}
      question={question}
      sort={{ column: sortedBy.id }}
      onSort={sort.set}
      // A stack's id means nothing in the other runs.
      onOpen={(row) => added.length === 0 && navigate({ ...drillPatch(BY_STACK, row.key), ...byStack.patch(false) })}
      footer={
        answer && answer.stackCount > rows.length
          ? `The ${rows.length} largest are listed. Search to find others.`
          : added.length === 0 && "Double-click a stack, or press Enter, for its histograms."
      }
    />
  );
  const histograms = (answer?.allocations || answer?.live || answer?.lifetimes) && (
    <div class="histograms" tabIndex={-1} data-panel>
      <HistogramCard title="Allocations by size" histogram={answer.allocations} format={formatBytes} />
      <HistogramCard
        title={`Freed blocks by ${answer.lifetimesEstimated ? "estimated " : ""}lifetime`}
        histogram={answer.lifetimes}
        format={formatDuration}
      />
      <HistogramCard title={`${live} by size`} live histogram={answer.live} format={formatBytes} />
      <HistogramCard title={`${live} by age`} live histogram={answer.ages} format={formatDuration} />
    </div>
  );
  let content = (!byStack.value && histograms) || table;
  if (answer?.stackCount === 0) content = <NothingFound title="Nothing was allocated" />;
  if (error) content = <Empty title="This cannot be answered">{error}</Empty>;
  return (
    <>
      <div class="toolbar">
        <PoolPicker run={run} />
        {histograms && (
          <Segmented
            label="Show"
            value={byStack.value}
            options={[
              { value: false, label: "Histograms" },
              { value: true, label: "By stack" },
            ]}
            onChange={byStack.set}
          />
        )}
        <MoreRuns run={run} added={added} />
        {histograms && !byStack.value && (
          <Button title="Use the size buckets of gprofng" pressed={wide.value} onClick={() => wide.set(!wide.value)}>
            Wide buckets
          </Button>
        )}
        <LiveAtPicker />
        <Filters />
      </div>
      <CoverageNotes coverage={answer?.coverage} />
      {isThinned && !byStack.value && (
        <p class="muted histograms-note">Allocations by size and lifetimes are not kept for thinned time.</p>
      )}
      {content}
    </>
  );
}

export const statisticsView: View = {
  id: "statistics",
  title: "Statistics",
  available: (run) => run.overview.pools.length > 0,
  Panel: StatisticsPanel,
};
