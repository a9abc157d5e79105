import { useMemo } from "preact/hooks";
import { ChangeLegend, Comparison } from "../heap/Comparison";
import { CoverageNotes } from "../heap/notes";
import { signed } from "../lib/format";
import { GROUPS, search } from "../state/filters";
import { runName, runOrigin } from "../state/runs";
import type { View } from "../state/view";
import { saved } from "./answers";
import { foundInFlame, foundRows, marked } from "./matching";
import { chooseMetric, savedSource } from "./SavedHeap";
import { Search } from "./Search";

function SavedCompare() {
  const { exchange, measure, menu } = chooseMetric(saved("diff"));
  const diff = exchange.answer;
  const base = saved("runs")[0]?.answer.runs[0];
  const whole = saved("diffFlame").find(({ query }) => query.metric === measure.metric)?.answer;
  const flame = useMemo(() => whole && marked(whole), [whole, search.value]);
  const rows = useMemo(() => foundRows(diff.rows), [diff, search.value]);
  const isMarked = flame?.functions.some(({ matches }) => matches);
  return (
    <>
      <div class="toolbar">
        {menu}
        <span class="muted clip">{base && `Base: ${runName(base)} · ${runOrigin(base)}`}</span>
        <ChangeLegend />
        <Search found={flame && isMarked ? signed(measure.format)(foundInFlame(flame)) : undefined} />
      </div>
      <CoverageNotes coverage={diff.coverage} />
      <Comparison
        diff={diff}
        rows={rows}
        flame={flame}
        question={`${measure.id} ${search.value}`}
        measure={measure}
        group={GROUPS[1]}
        aboutTheRest="They are only in the total."
        source={(frame) => savedSource(frame, measure)}
      />
    </>
  );
}

export const savedCompareView: View = {
  id: "compare",
  title: "Compare",
  available: () => saved("diff").length > 0,
  Panel: SavedCompare,
};
