// The pane beside a heap view: all about the selected row or function.

import { Metric } from "../generated/heapline/v1/view_pb";
import { abridge } from "../lib/format";
import { keyOf } from "../lib/names";
import type { Scope } from "../net/messages";
import { GROUPS, type Group, onlyRow } from "../state/filters";
import { useQuery } from "../state/query";
import { figure, MEASURES, type Measure, shownQuestion } from "../state/questions";
import { currentRun } from "../state/runs";
import { linkTo, type Patch } from "../state/url";
import { Empty } from "../ui/notices";
import { Pane } from "../ui/Pane";
import { formatFigure } from "./columns";
import { liesAlong } from "./flame-data";
import { namesCode, type Row, rowName, SiteName } from "./SiteName";
import { Stack } from "./Stack";
import { allBlocks, groupParam, NOTHING_SELECTED, selectedRow } from "./state";

const INTERVAL_MS = 250;
const TILES = [
  ...[MEASURES.liveBytes, MEASURES.liveBlocks, MEASURES.peakBytes],
  ...[MEASURES.allocatedBytes, MEASURES.allocations, MEASURES.temporaries],
];

/** The one row `key` of `group`, with its heaviest stack. */
export function useRow(group: Group, key: string | undefined, scope: Scope, metric = Metric.LIVE_BYTES) {
  const { answer, request } = useQuery(
    "sites",
    key === undefined ? undefined : { metric, group: group.grouping, limit: 1, stacks: true },
    { scope: key === undefined ? scope : { ...scope, ...onlyRow(group, key) }, intervalMs: INTERVAL_MS },
  );
  return { row: answer?.rows[0], missing: request !== undefined && !answer?.rows.length };
}

/** Lists the sites of one row. */
export const drillPatch = (group: Group, key: string): Patch => ({
  ...NOTHING_SELECTED,
  ...group.only.patch(key),
  ...groupParam.patch(""),
});

export function RowFacts({ row }: { row: Row }) {
  const labels = { Thread: row.thread, Tag: row.tag, Type: row.typeName, Zone: row.zone };
  return (
    <>
      <div class="labels">
        {row.sites > 1
          ? `${row.sites} sites. The stack below is the largest one's.`
          : Object.entries(labels).map(
              ([kind, label]) =>
                label && (
                  <span key={kind} class="badge clip">
                    {kind} <b>{abridge(label, 80)}</b>
                  </span>
                ),
            )}
      </div>
      <dl class="tiles">
        {TILES.filter((measure) => figure(row.figures, measure) !== undefined).map((measure) => (
          <div key={measure.id} title={measure.hint}>
            <dt>{measure.label}</dt>
            <dd class="number">{formatFigure(row.figures, measure)}</dd>
          </div>
        ))}
      </dl>
    </>
  );
}

interface RowProps {
  row: Row | undefined;
  missing: boolean;
  group: Group;
  onClose(): void;
}

export function RowDetails({ row, missing, group, onClose }: RowProps) {
  if (!row) {
    return (
      <Pane title={group.label} onClose={onClose}>
        {missing && (
          <Empty title="Not in this view">The selected {group.id} has nothing under these filters and times.</Empty>
        )}
      </Pane>
    );
  }
  const only = drillPatch(group, row.key);
  // The list is of the blocks that the figures count.
  const blocks = { ...only, ...allBlocks.patch(!shownQuestion.value.survivors), view: "blocks" };
  return (
    <Pane title={rowName(row)} fullName={namesCode(group) ? row.blamed?.function : undefined} onClose={onClose}>
      <RowFacts row={row} />
      <nav class="labels" aria-label="More about this row">
        <a href={linkTo({ ...only, view: undefined })}>Show only this</a>
        {currentRun.value?.overview.hasBlocks && <a href={linkTo(blocks)}>Live blocks</a>}
        <a href={linkTo({ ...only, view: "statistics" })}>Sizes and lifetimes</a>
      </nav>
      <Stack key={row.site} frames={row.stack} chosen={row.blamed && keyOf(row.blamed)} />
    </Pane>
  );
}

interface BoxProps {
  /** The function names down to the box. */
  path: readonly string[];
  measure: Measure;
  scope: Scope;
  onClose(): void;
}

/** A box of the flame graph: the largest sites whose stacks pass through it. */
export function BoxDetails({ path, measure, scope, onClose }: BoxProps) {
  const name = path.at(-1) ?? "";
  const { answer } = useQuery(
    "sites",
    { metric: measure.metric, limit: 100, stacks: true, nonzero: true },
    { scope: { ...scope, search: scope.search || name.slice(0, 500) }, intervalMs: 4 * INTERVAL_MS },
  );
  const rows = answer?.rows.filter((row) => liesAlong(path, row.stack)).slice(0, 5) ?? [];
  const [largest] = rows;
  const title = largest?.stack.find((frame) => keyOf(frame) === name)?.shortName ?? name;
  return (
    <Pane leadsOn title={abridge(title, 160)} fullName={name} onClose={onClose}>
      {largest && (
        <>
          <section class="detail-section">
            <header>
              <h3 class="heading">Largest sites through it</h3>
            </header>
            {rows.map((row) => (
              <a
                key={row.key}
                class="frame"
                href={linkTo({ ...NOTHING_SELECTED, ...groupParam.patch(""), ...selectedRow.patch(row.key) })}
              >
                <SiteName row={row} group={GROUPS[1]} />
                <span class="number">{formatFigure(row.figures, measure)}</span>
              </a>
            ))}
          </section>
          <Stack key={`${largest.site} ${name}`} frames={largest.stack} chosen={name} />
        </>
      )}
    </Pane>
  );
}
