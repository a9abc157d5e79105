import { useMemo } from "preact/hooks";
import { CallNodeKind } from "../../generated/heapline/v1/time_view_pb";
import { layOutFlame } from "../../lib/flame-layout";
import { formatInteger, formatPercent } from "../../lib/format";
import { wildcard } from "../../lib/wildcard";
import type { AnswerOf } from "../../net/messages";
import { Facts } from "../../ui/Facts";
import { FlameGraph } from "../../ui/FlameGraph";
import { filter, focus } from "./state";

type Tree = AnswerOf<"cpu">;

export function TreeFlame({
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
