import { useMemo, useState } from "preact/hooks";
import { CallNodeKind, TreeShape, TreeSplit } from "../../generated/heapline/v1/time_view_pb";
import { layOutFlame } from "../../lib/flame-layout";
import { abridge, formatInteger, formatPercent, formatTime, plural } from "../../lib/format";
import type { AnswerOf } from "../../net/messages";
import { useQuery } from "../../state/query";
import type { Run } from "../../state/runs";
import { choiceParam, flagParam, navigate, numberParam, param, textParam } from "../../state/url";
import { Button, Empty, Notice, SearchBox, Segmented, Select } from "../../ui/controls";
import { FlameGraph } from "../../ui/FlameGraph";
import { Split } from "../../ui/Split";
import { Facts } from "../../ui/Tooltip";
import { wildcard } from "../chart/data";
import { Thinned } from "../panels/common";
import { askedScope } from "../state";
import { TreeTable } from "./TreeTable";

type Tree = AnswerOf<"cpu">;

const MOST_NODES = 3000;
const SHAPES = {
  "top-down": { label: "Top down", title: "Callers above their callees", value: TreeShape.TOP_DOWN },
  "bottom-up": { label: "Bottom up", title: "What was running, above its callers", value: TreeShape.BOTTOM_UP },
  flat: { label: "Flat", title: "Each function once", value: TreeShape.FLAT },
};
const SPLITS = {
  none: { label: "Nothing", value: TreeSplit.NONE },
  thread: { label: "Thread", value: TreeSplit.THREAD },
  processor: { label: "Processor", value: TreeSplit.PROCESSOR },
  "thread-processor": { label: "Thread, then processor", value: TreeSplit.THREAD_PROCESSOR },
  "processor-thread": { label: "Processor, then thread", value: TreeSplit.PROCESSOR_THREAD },
};
const PERCENTAGES = [0, 0.1, 0.5, 1, 2, 5, 10];

const shape = choiceParam("cpu.shape", ["top-down", "bottom-up", "flat"]);
const split = choiceParam("cpu.split", ["none", "thread", "processor", "thread-processor", "processor-thread"]);
const filter = textParam("cpu.q");
const minPercent = numberParam("cpu.min", 0);
const runtime = flagParam("cpu.runtime");
const focus = textParam("cpu.focus");
const NONE: readonly number[] = [];
const flattened = param<readonly number[]>(
  "cpu.flatten",
  NONE,
  (text) => text.split(".").map((key) => Number.parseInt(key, 36) >>> 0),
  (keys) => keys.map((key) => key.toString(36)).join("."),
);

function toggleFlattened(key: number) {
  const keys = flattened.value.includes(key)
    ? flattened.value.filter((other) => other !== key)
    : [...flattened.value, key];
  flattened.set(keys.length ? keys : NONE);
}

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
          title="Show every frame of the standard library, the allocator and the profiler"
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

interface Props {
  run: Run;
  /** Only this lane's samples. */
  lane?: { lane: number; name: string };
  /** The flame graph and the tree side by side. */
  compact?: boolean;
}

export function CallTree({ run, lane, compact }: Props) {
  const query = {
    shape: SHAPES[shape.value].value,
    split: SPLITS[split.value].value,
    filter: filter.value,
    minPercent: minPercent.value,
    flattenKeys: [...flattened.value],
    runtime: runtime.value,
    lane: lane?.lane,
    limit: MOST_NODES,
  };
  const options = { scope: askedScope.value, intervalMs: 400 };
  const { answer: tree, question, error } = useQuery("cpu", query, options);
  // Flat lists overlap, so they cannot be drawn as flames: the graph keeps the callers.
  const overlaps = shape.value === "flat" || flattened.value.length > 0;
  const nested = { ...query, shape: shape.value === "flat" ? TreeShape.TOP_DOWN : query.shape, flattenKeys: [] };
  const flame = useQuery("cpu", overlaps ? nested : undefined, options).answer ?? (overlaps ? undefined : tree);
  const [selected, setSelected] = useState<number>();
  if (error) return <Empty title="No CPU profile">{error}</Empty>;
  if (!tree) return null;
  const note = run.overview.capture?.samplerNote;
  const graph = flame && <Flames tree={flame} selected={selected} onSelect={setSelected} />;
  const table = (
    <TreeTable
      tree={tree}
      question={question}
      selected={selected}
      onSelect={setSelected}
      onFlatten={toggleFlattened}
      flat={shape.value === "flat"}
      filtered={filter.value !== ""}
    />
  );
  return (
    <>
      {note && tree.samples > 0 && <Notice>{note}</Notice>}
      <Thinned stretches={tree.thinned} />
      {tree.nodes.length === 0 ? (
        <NoSamples run={run} tree={tree} />
      ) : (
        <Split direction={compact ? "row" : "column"} share={compact ? 0.5 : 0.45} first={graph} second={table} />
      )}
      <Counts tree={tree} lane={lane?.name} />
    </>
  );
}

function Flames({
  tree,
  selected,
  onSelect,
}: {
  tree: Tree;
  selected?: number;
  onSelect(key: number | undefined): void;
}) {
  const nodes = useMemo(() => {
    const lastAtDepth: number[] = [];
    const parent = tree.nodes.map(({ depth }, index) => {
      lastAtDepth[depth] = index;
      return lastAtDepth[depth - 1] ?? -1;
    });
    return { parent, name: tree.nodes.map(({ name }) => name), total: tree.nodes.map(({ samples }) => samples) };
  }, [tree]);
  const selectedBox = useMemo(() => {
    if (selected === undefined) return undefined;
    return [...layOutFlame(nodes).boxes.values()].find((box) => tree.nodes[box.node]?.key === selected)?.key;
  }, [nodes, selected]);
  const matches = useMemo(() => wildcard(filter.value), [filter.value]);
  const share = (samples: number) => `${formatInteger(samples)} · ${formatPercent(samples, tree.samples)}`;
  return (
    <FlameGraph
      label="CPU samples"
      nodes={nodes}
      whole={tree.samples}
      format={(samples) => formatPercent(samples, tree.samples)}
      focus={focus.value}
      onFocus={(key) => focus.set(key)}
      selected={selectedBox}
      onSelect={(box) => onSelect(tree.nodes[box.node]?.key)}
      highlight={(box) => matches(box.name)}
      colour={(box, colours) => (tree.nodes[box.node]?.kind === CallNodeKind.FUNCTION ? undefined : colours.border)}
      describe={(box) => (
        <Facts
          rows={[
            ["Samples", share(box.total)],
            ["Self", share(tree.nodes[box.node]?.selfSamples ?? 0)],
          ]}
        />
      )}
    />
  );
}

function Counts({ tree, lane }: { tree: Tree; lane?: string }) {
  const lost = (count: number, label: string, title: string) => (
    <span class={count > 0 ? "lost" : undefined} title={title}>{`${formatInteger(count)} ${label}`}</span>
  );
  return (
    <footer class="sample-counts muted number" data-testid="sample-counts">
      <strong>
        {plural(tree.samples, "sample")}
        {lane && ` on ${abridge(lane, 40)}`}
        {tree.restartedNs !== undefined && ` since ${formatTime(tree.restartedNs)}`}
      </strong>
      {lost(tree.tooDeep, "too deep", "Their outermost callers were cut off at the depth limit")}
      {lost(
        tree.unwindFailed,
        "failed to unwind",
        "Their callers could not be found, as in code without unwind tables",
      )}
      {lost(tree.notStored, "not stored", "The program had no room for the sample or its stack")}
      {tree.omitted > 0 && <span>{`Only the heaviest ${plural(tree.nodes.length, "node")} are shown`}</span>}
    </footer>
  );
}

function NoSamples({ run, tree }: { run: Run; tree: Tree }) {
  const { capture } = run.overview;
  if (tree.samples > 0) {
    return (
      <Empty title="No function passes the filters">
        <Button onClick={() => navigate({ ...filter.patch(""), ...minPercent.patch(0) })}>Clear the filters</Button>
      </Empty>
    );
  }
  if (capture?.samples && askedScope.value) {
    return (
      <Empty title="No CPU samples in this range">
        Threads are sampled only while they run and the sampler is on. Select a longer range.
      </Empty>
    );
  }
  if (capture?.samplerNote) return <Empty title="No CPU samples">{capture.samplerNote}</Empty>;
  if (capture?.samplerOn) return <Empty title="No CPU samples yet">Threads are sampled only while they run.</Empty>;
  return (
    <Empty title="The sampler is off">
      <p>
        {run.live && "Start it from the menu above. "}
        <code>HEAPLINE_CPU_HZ</code> sets the rate that a program starts with.
      </p>
    </Empty>
  );
}
