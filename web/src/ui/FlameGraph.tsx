import type { ComponentChildren } from "preact";
import { useMemo, useRef, useState } from "preact/hooks";
import { type CallNodes, describeChain, findChains } from "../lib/chains";
import { assignRows, type FlameBox, type FlameLayout, layOutFlame, pathTo } from "../lib/flame-layout";
import { abridge } from "../lib/format";
import { clamp } from "../lib/range";
import { isOwn, isUnfolded, toggleChains, unfold, unfolded } from "../state/chains";
import { useCommands } from "../state/commands";
import { Canvas } from "./Canvas";
import { FLAME_ROW, type FlameScene, type Painted, paintFlame } from "./paint-flame";
import { hideTooltip, showTooltip } from "./Tooltip";

/** A tooltip names this many frames at each end of a chain. */
const CHAIN_ENDS = 4;

interface Props extends Pick<FlameScene, "caption" | "highlight" | "colour"> {
  /** Names the figure, such as "Live bytes". */
  label: string;
  nodes: CallNodes;
  /** The key of the box that fills the width; "" for all. */
  focus: string;
  onFocus(key: string): void;
  selected?: string;
  onSelect(box: FlameBox): void;
  /** Boxes that it accepts are never folded into a chain. */
  keep?(box: FlameBox): boolean;
  /** The tooltip's figures. */
  describe(box: FlameBox): ComponentChildren;
}

/** While `held`, as under the pointer, boxes neither swap places nor fold differently. */
function useLayout({ nodes, focus: focusKey, keep }: Props, held: boolean) {
  const last = useRef<{ layout?: FlameLayout; chains?: string[][]; focusKey?: string }>({}).current;
  return useMemo(() => {
    const layout = layOutFlame(nodes, held ? last.layout : undefined);
    const keyOf = (node: number) => layout.byNode[node]?.key ?? "";
    const isKept = (box: FlameBox) => box.key === focusKey || isOwn(box.shown) || keep?.(box) === true;
    const endsChain = (node: number) => {
      const box = layout.byNode[node];
      return !box || isKept(box);
    };
    // What a search has just found must come out of its chain, even under the pointer.
    const hidesKept = (chain: string[]) => chain.flatMap((key) => layout.boxes.get(key) ?? []).some(isKept);
    const heldChains = held && last.focusKey === focusKey && !last.chains?.some(hidesKept) && last.chains;
    const chains = heldChains || findChains(nodes, endsChain).map((chain) => chain.map(keyOf));
    Object.assign(last, { layout, chains, focusKey });
    const rows = assignRows(
      layout,
      chains.filter(([first = ""]) => !isUnfolded(first)),
    );
    const rowOf = (box: FlameBox) => rows.get(box) ?? { row: 0 };
    const focus = layout.boxes.get(focusKey) ?? layout.root;
    // The boxes that are wide enough to scroll or walk to.
    const reachable = [focus];
    for (const box of reachable) reachable.push(...box.children.filter((child) => child.total * 2000 > focus.total));
    return {
      layout,
      rowOf,
      focus,
      reachable,
      height: reachable.reduce((most, box) => Math.max(most, rowOf(box).row), 0) + 1,
    };
  }, [nodes, focusKey, unfolded.value]);
}

function ChainTip({ chain }: { chain: readonly FlameBox[] }) {
  const names = chain.map(({ shown }) => abridge(shown.shortName, 160));
  if (names.length > 2 * CHAIN_ENDS + 1) names.splice(CHAIN_ENDS, names.length - 2 * CHAIN_ENDS, "⋮");
  return (
    <>
      <strong>{describeChain(chain.map(({ shown }) => shown))}</strong>
      <code class="lines">{names.join("\n")}</code>
      <span class="muted">Click or press Enter to unfold them.</span>
    </>
  );
}

/** Callers above, callees below. A click selects; a double click or Enter zooms; arrows walk. */
export function FlameGraph(props: Props) {
  const [hovered, setHovered] = useState<string>();
  const [scroll, setScroll] = useState(0);
  const scroller = useRef<HTMLDivElement>(null);
  const last = useRef({ pointing: false, painted: [] as Painted[] }).current;
  const { layout, rowOf, focus, reachable, height } = useLayout(props, last.pointing);
  useCommands("Flame graphs and tables", [{ keys: ["c"], label: "Unfold or fold long chains", run: toggleChains }]);

  /** The box that is drawn in the place of `box`. */
  const shown = (box: FlameBox | undefined) => box && (rowOf(box).chain?.[0] ?? box);
  const byKey = (key: string | undefined) => (key === undefined ? undefined : shown(layout.boxes.get(key)));
  const selected = byKey(props.selected);

  const boxAt = ({ offsetX: x, offsetY: y }: MouseEvent) => {
    const row = Math.floor((y + scroll) / FLAME_ROW);
    return last.painted.find(({ box, left, width }) => rowOf(box).row === row && x >= left && x < left + width)?.box;
  };

  const tell = (box: FlameBox | undefined, at: { clientX: number; clientY: number }) => {
    if (!box?.parent) return hideTooltip();
    const { chain } = rowOf(box);
    showTooltip(
      at,
      chain ? (
        <ChainTip chain={chain} />
      ) : (
        <>
          <strong>{abridge(box.shown.shortName, 160)}</strong>
          {box.shown.shortName !== box.name && <code>{abridge(box.name)}</code>}
          {props.describe(box)}
        </>
      ),
    );
  };

  const walkTo = (box: FlameBox, element: HTMLElement) => {
    if (focus.parent && !pathTo(box).includes(focus)) props.onFocus(box.key);
    props.onSelect(box);
    const top = rowOf(box).row * FLAME_ROW;
    element.scrollTop = clamp(element.scrollTop, top + FLAME_ROW - element.clientHeight, top);
    const { left, width, bottom } = element.getBoundingClientRect();
    tell(box, { clientX: left + clamp((box.start - focus.start) / focus.total, 0, 1) * width, clientY: bottom - 12 });
  };

  const onKeyDown = (event: KeyboardEvent) => {
    const box = selected ?? focus;
    const { row, chain } = rowOf(box);
    const beside = reachable.filter((other) => rowOf(other).row === row && shown(other) === other);
    beside.sort((a, b) => a.start - b.start);
    const moves: Record<string, FlameBox | undefined> = {
      ArrowUp: shown(box.parent),
      ArrowDown: (chain?.at(-1) ?? box).children[0],
      ArrowLeft: beside.findLast(({ start }) => start < box.start),
      ArrowRight: beside.find(({ start }) => start > box.start),
    };
    hideTooltip();
    if (event.key === "Enter" && chain) unfold(box.key);
    else if (event.key === "Enter") props.onFocus(box.key);
    else if (event.key === "Backspace") props.onFocus("");
    else if (!(event.key in moves)) return;
    event.preventDefault();
    const next = moves[event.key];
    if (next && scroller.current) walkTo(next, scroller.current);
  };

  return (
    <div class="fill">
      <div
        ref={scroller}
        class="flame"
        role="application"
        // biome-ignore lint/a11y/noNoninteractiveTabindex: the arrow keys walk the graph.
        tabIndex={0}
        data-panel
        aria-label={`Flame graph: ${props.label}`}
        onScroll={(event) => setScroll(event.currentTarget.scrollTop)}
        onKeyDown={onKeyDown}
        onBlur={hideTooltip}
      >
        <div style={{ height: `max(${height * FLAME_ROW + 8}px, 100cqh)` }}>
          <div class="flame-sight">
            <Canvas
              draw={(surface) => {
                last.painted = paintFlame(surface, {
                  ...props,
                  rowOf,
                  focus,
                  scroll,
                  selected,
                  hovered: byKey(hovered),
                });
              }}
              style={{ cursor: hovered === undefined ? "default" : "pointer" }}
              onPointerMove={(event) => {
                const box = boxAt(event);
                last.pointing = true;
                setHovered(box?.key);
                tell(box, event);
              }}
              onPointerLeave={() => {
                last.pointing = false;
                setHovered(undefined);
                hideTooltip();
              }}
              onClick={(event) => {
                const box = boxAt(event);
                if (!box) return;
                hideTooltip();
                if (rowOf(box).chain) unfold(box.key);
                else if (box.depth < focus.depth) props.onFocus(box.key);
                else props.onSelect(box);
              }}
              onDblClick={(event) => {
                const box = boxAt(event);
                if (box) props.onFocus(box.key);
              }}
            />
          </div>
        </div>
      </div>
      {unfolded.value && (
        <button
          type="button"
          class="refold"
          title="Fold long chains of frames again (C)"
          onClick={() => {
            scroller.current?.focus();
            toggleChains();
          }}
        >
          Fold chains
        </button>
      )}
    </div>
  );
}
