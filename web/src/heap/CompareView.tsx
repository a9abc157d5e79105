import { GROUPS, heapScope } from "../state/filters";
import { useQuery } from "../state/query";
import { isOffered, MEASURES } from "../state/questions";
import { type Run, runName, runOrigin, runs } from "../state/runs";
import { flagParam, perRun, textParam } from "../state/url";
import type { View } from "../state/view";
import { Button, Select } from "../ui/controls";
import { Empty } from "../ui/notices";
import { ChangeLegend, Comparison } from "./Comparison";
import { Filters, PoolPicker } from "./Filters";
import { CoverageNotes } from "./notes";

const ROWS = 200;
const M = MEASURES;
const COMPARED = [M.liveBytes, M.liveBlocks, M.peakBytes, M.allocatedBytes, M.allocations, M.temporaries, M.reallocs];

const baseParam = perRun(textParam("compare.base"));
const metricParam = textParam("compare.metric");
const groupParam = textParam("compare.group");
const changesOnly = flagParam("compare.changes");

/** Runs that could be the base, best first: earlier ones of the same program, then its later ones. */
function candidates(run: Run) {
  const all = runs.value ?? [];
  const earlier = all.slice(all.findIndex(({ id }) => id === run.id) + 1);
  const ofProgram = [...earlier, ...all.toReversed()].filter(({ app }) => app === run.app);
  return [...new Set([...ofProgram, ...all])].filter(({ id }) => id !== run.id);
}

/** What the view compares. A link's base stands even if the server lacks it: any other would answer another question. */
export function comparisonOf(run: Run) {
  const measures = COMPARED.filter(isOffered);
  const measure = measures.find(({ id }) => id === metricParam.value) ?? measures[0] ?? M.liveBytes;
  return { base: baseParam.value || (candidates(run)[0]?.id ?? ""), measures, measure };
}

function ComparePanel({ run }: { run: Run }) {
  const others = candidates(run);
  const { base, measures, measure } = comparisonOf(run);
  const group = GROUPS.find(({ id }) => id === groupParam.value) ?? GROUPS[1];
  const options = { scope: heapScope.value, intervalMs: 500 };
  const { metric } = measure;
  const table = useQuery("diff", { base, metric, group: group.grouping, limit: ROWS, stacks: true }, options);
  const graph = useQuery("diffFlame", { base, metric, unchanged: !changesOnly.value, minShare: 0.0002 }, options);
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
        <ChangeLegend />
        <Filters />
      </div>
      <CoverageNotes coverage={table.answer?.coverage} />
      {table.error ? (
        <Empty title="These runs cannot be compared">{table.error}</Empty>
      ) : (
        <Comparison
          diff={table.answer}
          rows={table.answer?.rows ?? []}
          flame={graph.answer}
          question={table.question}
          measure={measure}
          group={group}
          changesOnly={changesOnly.value}
          aboutTheRest="Search to find them."
        />
      )}
    </>
  );
}

export const compareView: View = {
  id: "compare",
  title: "Compare",
  available: (run) => run.overview.pools.length > 0 && ((runs.value?.length ?? 0) > 1 || baseParam.value !== ""),
  Panel: ComparePanel,
};
