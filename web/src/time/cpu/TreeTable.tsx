import { useLayoutEffect, useMemo, useState } from "preact/hooks";
import { CallNodeKind } from "../../generated/heapline/v1/time_view_pb";
import { describeChain } from "../../lib/chains";
import { abridge, formatCount, formatPercent } from "../../lib/format";
import { crateOf } from "../../lib/names";
import { unfold, unfolded } from "../../state/chains";
import { useCommands } from "../../state/commands";
import { FunctionName } from "../../ui/FunctionName";
import { type Column, Table } from "../../ui/Table";
import { chainKey, foldTree, shownOf, type Tree, type TreeRow, weightFormat } from "./tree";

/** A node with at least this share of the samples starts out open. */
const OPEN_PERCENT = 15;

interface Props {
  tree: Tree;
  question: string;
  /** The whole tree is a flat list. */
  flat: boolean;
  /** Everything starts out open, so that the matches are in sight. */
  filtered: boolean;
  /** A node's key. */
  selected?: number;
  onSelect(key: number): void;
  onFlatten(key: number): void;
}

export function TreeTable({ tree, question, flat, filtered, selected: selectedKey, onSelect, onFlatten }: Props) {
  const [chosen, setChosen] = useState<ReadonlyMap<number, boolean>>(new Map());
  const nodes = useMemo(() => foldTree(tree), [tree, unfolded.value]);
  const selected = nodes.find(({ chain }) => chain?.some(({ key }) => key === selectedKey))?.key ?? selectedKey;
  const isOpen = (node: TreeRow) =>
    chosen.get(node.key) ?? (filtered || node.flattened || node.percent >= OPEN_PERCENT);
  const parents = useMemo(
    () => new Set(nodes.filter(({ depth }, index) => (nodes[index + 1]?.depth ?? 0) > depth).map(({ key }) => key)),
    [nodes],
  );
  const rows = useMemo(() => {
    let hiddenBelow = Infinity;
    return nodes.filter((node) => {
      if (node.depth > hiddenBelow) return false;
      hiddenBelow = isOpen(node) ? Infinity : node.depth;
      return true;
    });
  }, [nodes, chosen, filtered]);
  const choose = (which: readonly TreeRow[], open: boolean) =>
    setChosen(new Map([...chosen, ...which.map(({ key }) => [key, open] as const)]));

  // A node that was selected in the flame graph comes into sight.
  useLayoutEffect(() => {
    const path: TreeRow[] = [];
    for (const node of nodes) {
      path.length = node.depth;
      if (node.key === selected) return path.every(isOpen) ? undefined : choose(path, true);
      path.push(node);
    }
  }, [selected]);

  const canFlatten = (node: TreeRow) => !flat && parents.has(node.key);
  const flatten = (node: TreeRow | undefined) => {
    if (!node || !canFlatten(node)) return;
    choose([node], true);
    onFlatten(node.key);
  };
  useCommands("Call tree", [
    {
      keys: ["x"],
      label: "Flatten the selected subtree, or undo that",
      run: () => flatten(nodes.find(({ key }) => key === selected)),
    },
  ]);

  const unit = tree.clock ? "Time" : "Sampling periods";
  const figures = (id: "samples" | "selfSamples", label: string, title: string): Column<TreeRow>[] => [
    {
      id,
      label,
      title,
      width: 66,
      cell: (node) => weightFormat(tree, formatCount)(node[id]),
      faint: (node) => node[id] === 0,
    },
    {
      id: `${id} share`,
      label: "%",
      width: 58,
      cell: (node) => formatPercent(node[id], tree.samples),
      faint: (node) => node[id] === 0,
      share: (node) => node[id] / tree.samples,
    },
  ];
  const name = (node: TreeRow) => (
    <>
      {node.chain ? (
        <button
          type="button"
          class="clip muted"
          tabIndex={-1}
          title="Unfold them (Enter)"
          onClick={() => unfold(chainKey(node))}
        >
          {describeChain(node.chain.map(shownOf))}
        </button>
      ) : node.kind === CallNodeKind.FUNCTION ? (
        <>
          <FunctionName of={shownOf(node)} />
          <span class="place clip">{crateOf(shownOf(node))}</span>
        </>
      ) : (
        <strong class="clip">{abridge(node.name)}</strong>
      )}
      {canFlatten(node) && (
        <button
          type="button"
          class="badge flatten"
          tabIndex={-1}
          aria-pressed={node.flattened}
          title="List each function below this one once (X)"
          onClick={() => flatten(node)}
        >
          {node.flattened ? "Flattened ×" : "Flatten"}
        </button>
      )}
    </>
  );
  return (
    <Table
      label="Call tree"
      columns={[
        ...figures("samples", "Total", `${unit} with this on the stack`),
        ...figures("selfSamples", "Self", `${unit} with this at the end of the stack`),
        { id: "name", label: "Function", cell: name },
      ]}
      rows={rows}
      question={question}
      rowKey={(node) => String(node.key)}
      selected={selected === undefined ? undefined : String(selected)}
      onSelect={(node) => onSelect(node.key)}
      onOpen={(node) => node.chain && unfold(chainKey(node))}
      tree={{
        depth: (node) => node.depth,
        expanded: (node) => (parents.has(node.key) ? isOpen(node) : undefined),
        setExpanded(node, open, descendants) {
          const first = nodes.findIndex(({ key }) => key === node.key);
          const after = nodes.findIndex(({ depth }, index) => index > first && depth <= node.depth);
          choose(descendants ? nodes.slice(first, after < 0 ? undefined : after) : [node], open);
        },
      }}
    />
  );
}
