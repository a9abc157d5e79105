import { useState } from "preact/hooks";
import { type TreeClock, TreeShape } from "../../generated/heapline/v1/time_view_pb";
import { abridge, asSentence, formatDuration, formatInteger, formatTime, plural } from "../../lib/format";
import { useQuery } from "../../state/query";
import type { Run } from "../../state/runs";
import { navigate } from "../../state/url";
import { Button } from "../../ui/controls";
import { Empty, WithCode } from "../../ui/notices";
import { Split } from "../../ui/Split";
import { Caveat, Thinned } from "../notes";
import { askedScope } from "../state";
import { filter, flattened, minPercent, runtime, SHAPES, SPLITS, shape, split, toggleFlattened } from "./state";
import { TreeFlame } from "./TreeFlame";
import { TreeTable } from "./TreeTable";
import { type Tree, weightFormat } from "./tree";

const MOST_NODES = 3000;
interface Props {
  run: Run;
  /** Only this lane's samples. */
  lane?: { lane: number; name: string };
  /** The flame graph and the tree side by side. */
  compact?: boolean;
  /** CPU samples by default. */
  clock?: TreeClock;
  withoutIdle?: boolean;
}

export function CallTree({ run, lane, compact, clock, withoutIdle }: Props) {
  const query = {
    shape: SHAPES[shape.value].value,
    split: SPLITS[split.value].value,
    filter: filter.value,
    minPercent: minPercent.value,
    flattenKeys: [...flattened.value],
    runtime: runtime.value,
    lane: lane?.lane,
    limit: MOST_NODES,
    clock,
    withoutIdle,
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
  const graph = flame && <TreeFlame tree={flame} selected={selected} onSelect={setSelected} />;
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
      {!clock && tree.samples > 0 && <Caveat about="CPU samples" clause={run.overview.capture?.samplerNote} />}
      <Thinned stretches={tree.thinned} />
      {tree.nodes.length === 0 ? (
        <NoSamples run={run} tree={tree} />
      ) : (
        <Split direction={compact ? "row" : "column"} share={compact ? 0.5 : 0.45} first={graph} second={table} />
      )}
      <Counts tree={tree} hz={run.overview.capture?.samplerHz} lane={lane?.name} />
    </>
  );
}

export function Counts({ tree, hz, lane }: { tree: Tree; hz?: number; lane?: string }) {
  const lost = (count: number, label: string, title: string) => (
    <span
      class={count > 0 ? "lost" : undefined}
      title={title}
    >{`${count > 0 ? weightFormat(tree, formatInteger)(count) : 0} ${label}`}</span>
  );
  return (
    <footer class="sample-counts muted number" data-testid="sample-counts">
      <strong>
        {tree.clock
          ? `${formatDuration(tree.samples)} over all threads`
          : hz
            ? `${plural(tree.samples, "period")} of ${formatDuration(1e9 / hz)}`
            : plural(tree.samples, "sample")}
        {lane && ` on ${abridge(lane, 40)}`}
        {tree.restartedNs !== undefined && ` since ${formatTime(tree.restartedNs)}`}
      </strong>
      {tree.idleNs > 0 && <span>{`${formatDuration(tree.idleNs)} idle, left out`}</span>}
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
  if (tree.idleNs > 0) return <Empty title="Threads were only idle in this range">Press Idle to see where.</Empty>;
  if (tree.clock) return <Empty title="No thread waited in this range" />;
  if (capture?.samples && askedScope.value) {
    return (
      <Empty title="No CPU samples in this range">
        Threads are sampled only while they run and the sampler is on. Select a longer range.
      </Empty>
    );
  }
  if (capture?.samplerNote) {
    return (
      <Empty title="No CPU samples">
        <p>
          <WithCode text={asSentence(capture.samplerNote)} />
        </p>
      </Empty>
    );
  }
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
