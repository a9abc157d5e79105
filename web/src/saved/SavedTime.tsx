import { useMemo, useState } from "preact/hooks";
import { TreeClock } from "../generated/heapline/v1/time_view_pb";
import { formatPercent } from "../lib/format";
import { search } from "../state/filters";
import type { Run } from "../state/runs";
import type { View } from "../state/view";
import { Counts } from "../time/cpu/CallTree";
import { TreeFlame } from "../time/cpu/TreeFlame";
import type { Tree } from "../time/cpu/tree";
import { Thinned } from "../time/notes";
import { Empty } from "../ui/notices";
import { saved } from "./answers";
import { foundValue, isFound } from "./matching";
import { WithFindings } from "./SavedFindings";
import { Search } from "./Search";

const treeOf = (clock: TreeClock) => saved("cpu").find(({ query }) => query.clock === clock)?.answer;

function SavedTree({ run, whole }: { run: Run; whole: Tree }) {
  const tree = useMemo(
    () => ({ ...whole, nodes: whole.nodes.map((node) => ({ ...node, matches: isFound(node.name, node.shortName) })) }),
    [search.value],
  );
  const [selected, setSelected] = useState<number>();
  const found = foundValue(tree.nodes.map((node) => ({ ...node, value: node.samples })));
  return (
    <div class="fill timeline">
      <div class="toolbar">
        <Search found={found ? formatPercent(found, tree.samples) : undefined} />
      </div>
      <WithFindings>
        <Thinned stretches={tree.thinned} />
        {tree.nodes.length > 0 ? (
          <TreeFlame tree={tree} selected={selected} onSelect={setSelected} />
        ) : (
          <Empty title={tree.clock ? "No thread waited" : "No CPU samples"} />
        )}
        <Counts tree={tree} hz={run.overview.capture?.samplerHz} />
      </WithFindings>
    </div>
  );
}

const treeView = (id: string, title: string, clock: TreeClock): View => ({
  id,
  title,
  available: () => treeOf(clock) !== undefined,
  Panel: ({ run }) => <SavedTree run={run} whole={treeOf(clock) as Tree} />,
});

export const savedCpuView = treeView("cpu", "CPU", TreeClock.CPU);
export const savedWaitsView = treeView("waits", "Waits", TreeClock.WAIT);
