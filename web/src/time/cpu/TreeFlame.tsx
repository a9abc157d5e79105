import { useMemo } from "preact/hooks";
import { CallNodeKind } from "../../generated/heapline/v1/time_view_pb";
import { layOutFlame } from "../../lib/flame-layout";
import { formatInteger, formatPercent } from "../../lib/format";
import { Facts } from "../../ui/Facts";
import { FlameGraph } from "../../ui/FlameGraph";
import { kindColour, kindOfLabel } from "../waits/kinds";
import { focus } from "./state";
import { CLOCK_NAMES, keptNodes, type Tree, toNodes, weightFormat } from "./tree";

interface Props {
  tree: Tree;
  /** A node's key. */
  selected?: number;
  onSelect(key: number | undefined): void;
}

export function TreeFlame({ tree, selected, onSelect }: Props) {
  const nodes = useMemo(() => toNodes(tree), [tree]);
  const isKept = useMemo(() => keptNodes(tree), [tree]);
  const selectedBox = useMemo(() => {
    const index = tree.nodes.findIndex(({ key }) => key === selected);
    return index < 0 ? undefined : layOutFlame(nodes).byNode[index]?.key;
  }, [nodes, selected]);
  const isFiltered = useMemo(() => tree.nodes.some(({ matches }) => matches), [tree]);
  const share = (samples: number) =>
    `${weightFormat(tree, formatInteger)(samples)} · ${formatPercent(samples, tree.samples)}`;
  return (
    <FlameGraph
      label={CLOCK_NAMES[tree.clock] ?? CLOCK_NAMES[0]}
      nodes={nodes}
      keep={(box) => isKept(box.node)}
      caption={(box) => formatPercent(box.total, tree.samples)}
      focus={focus.value}
      onFocus={(key) => focus.set(key)}
      selected={selectedBox}
      onSelect={(box) => onSelect(tree.nodes[box.node]?.key)}
      highlight={(box) => !isFiltered || tree.nodes[box.node]?.matches === true}
      colour={(box, colours) => {
        const node = tree.nodes[box.node];
        const wait = node?.kind === CallNodeKind.WAIT ? kindOfLabel(node.name.slice(1, -1)) : undefined;
        if (wait !== undefined) return kindColour(wait, colours);
        return node?.kind === CallNodeKind.FUNCTION ? undefined : colours.border;
      }}
      describe={(box) => (
        <Facts
          rows={[
            ["Total", share(box.total)],
            ["Self", share(tree.nodes[box.node]?.selfSamples ?? 0)],
          ]}
        />
      )}
    />
  );
}
