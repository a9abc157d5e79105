import { innermost } from "../state/blame";
import { useCommands } from "../state/commands";
import { GROUPS } from "../state/filters";
import {
  isOffered,
  type Measure,
  metricParam,
  QUESTIONS,
  type Question,
  shownMeasure,
  shownQuestion,
} from "../state/questions";
import type { Run } from "../state/runs";
import { scope } from "../state/time";
import { navigate, type Patch } from "../state/url";
import { Button, Segmented, Select } from "../ui/controls";
import { BlameMenu, reblame } from "./BlameMenu";
import { Filters, LiveAtPicker, PoolPicker } from "./Filters";
import {
  focus,
  group,
  groupParam,
  hideFindings,
  inverted,
  layout,
  NOTHING_SELECTED,
  reversed,
  selectedBox,
  sort,
  withRuntime,
} from "./state";

const LAYOUTS = [
  { value: "both", label: "Both" },
  { value: "flame", label: "Flame" },
  { value: "table", label: "Table" },
] as const;

const after = <T,>(list: readonly T[], item: T) => list[(list.indexOf(item) + 1) % list.length] as T;

function showMeasure(measure: Measure | undefined) {
  navigate({ ...metricParam.patch(measure?.id ?? ""), ...sort.patch(""), ...reversed.patch(false) });
}

const regroup = ({ id }: { id: string }) =>
  navigate({ ...NOTHING_SELECTED, ...groupParam.patch(id === "site" ? "" : id) });

/** Boxes are named by their paths, which these switches change. */
const reshape = (patch: Patch) => navigate({ ...patch, ...focus.patch(""), ...selectedBox.patch("") });

export function HeapToolbar({ run, onStep }: { run: Run; onStep(direction: 1 | -1): void }) {
  const question = shownQuestion.value;
  const questions = QUESTIONS.filter(({ measures }) => measures.some(isOffered));
  const units = question.measures.filter(isOffered);
  const ask = ({ measures }: Question) => showMeasure(measures.find(isOffered));
  const leaks = run.complete && !scope.value && run.overview.hasTimeline;
  useCommands("Heap", [
    { keys: ["q"], label: "Next question", run: () => ask(after(questions, question)) },
    { keys: ["b"], label: "Bytes or count", run: () => showMeasure(after(units, shownMeasure.value)) },
    { keys: ["g"], label: "Next grouping", run: () => regroup(after(GROUPS, group.value)) },
    {
      keys: ["o"],
      label: "Blame your own code or the innermost frame",
      run: () => reblame(innermost.patch(!innermost.value)),
    },
    { keys: ["i"], label: "Invert the flame graph", run: () => reshape(inverted.patch(!inverted.value)) },
  ]);
  return (
    <div class="toolbar">
      <PoolPicker run={run} />
      <Select
        label="Show"
        value={question}
        options={questions.map((value) => ({
          value,
          label: leaks && value === QUESTIONS[0] ? "Leaked at the end" : value.label,
          title: value.measures[0]?.hint,
        }))}
        onChange={ask}
      />
      {units.length > 1 && (
        <Segmented
          label="Unit"
          value={shownMeasure.value}
          options={units.map((value, index) => ({ value, label: index ? "Count" : "Bytes" }))}
          onChange={showMeasure}
        />
      )}
      {question.survivors && <LiveAtPicker />}
      <Select
        label="Group by"
        value={group.value}
        options={GROUPS.map((value) => ({ value, label: value.label }))}
        onChange={regroup}
      />
      <BlameMenu />
      <Segmented label="Layout" value={layout.value} options={LAYOUTS} onChange={layout.set} />
      {layout.value !== "table" && (
        <>
          <Button
            title="Start the flame graph from the allocating functions (I)"
            pressed={inverted.value}
            onClick={() => reshape(inverted.patch(!inverted.value))}
          >
            Invert
          </Button>
          <Button
            title="Show every frame of libraries, the standard library and the allocator"
            pressed={withRuntime.value}
            onClick={() => reshape(withRuntime.patch(!withRuntime.value))}
          >
            Unfold
          </Button>
        </>
      )}
      <Filters onStep={onStep} />
      {hideFindings.value && <Button icon="panel" title="Show the findings" onClick={() => hideFindings.set(false)} />}
    </div>
  );
}
