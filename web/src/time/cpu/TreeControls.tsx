import { Button, SearchBox, Segmented, Select } from "../../ui/controls";
import { filter, flattened, minPercent, NONE, runtime, SHAPES, SPLITS, shape, split } from "./state";

const PERCENTAGES = [0, 0.1, 0.5, 1, 2, 5, 10];

const optionsOf = <K extends string>(choices: Record<K, { label: string; title?: string }>) =>
  (Object.keys(choices) as K[]).map((value) => ({ ...choices[value], value }));

export function TreeControls({ compact }: { compact?: boolean }) {
  const percentages = [...new Set([...PERCENTAGES, minPercent.value])].sort((a, b) => a - b);
  return (
    <>
      <Segmented label="Shape" value={shape.value} options={optionsOf(SHAPES)} onChange={shape.set} />
      <Select label="Split by" value={split.value} options={optionsOf(SPLITS)} onChange={split.set} />
      {(!compact || minPercent.value > 0) && (
        <Select
          label="At least"
          value={minPercent.value}
          options={percentages.map((value) => ({ value, label: `${value}%` }))}
          onChange={minPercent.set}
        />
      )}
      {!compact && (
        <Button
          title="Show every frame of libraries, the standard library, the allocator and the profiler"
          pressed={runtime.value}
          onClick={() => runtime.set(!runtime.value)}
        >
          Runtime frames
        </Button>
      )}
      {flattened.value.length > 0 && (
        <Button icon="close" title="Undo all flattening" pressed onClick={() => flattened.set(NONE)}>
          {flattened.value.length} flattened
        </Button>
      )}
      <SearchBox label="Filter, with * and ?" value={filter.value} onInput={(text) => filter.set(text, "replace")} />
    </>
  );
}
