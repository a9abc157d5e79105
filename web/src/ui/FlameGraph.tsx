import type { ComponentChildren } from "preact";
import { useMemo, useRef, useState } from "preact/hooks";
import { type FlameBox, type FlameLayout, type FlameNodes, layOutFlame, pathTo } from "../lib/flame-layout";
import { abridge, formatPercent } from "../lib/format";
import { shortName } from "../lib/names";
import type { Palette } from "../state/theme";
import { Canvas, type Surface } from "./Canvas";
import { Facts } from "./Facts";
import { fitName, fitText, nameColour, textWidth } from "./paint";
import { hideTooltip, showTooltip } from "./Tooltip";

const ROW = 19;
const NARROWEST = 1.5;

interface Props {
  /** Names the figure, such as "Live bytes". */
  label: string;
  nodes: FlameNodes;
  format(value: number): string;
  /** What percentages are of, if `nodes` holds only a part of it. */
  whole?: number;
  /** The key of the box that fills the width; "" for all. */
  focus: string;
  onFocus(key: string, box: FlameBox): void;
  selected?: string;
  onSelect(box: FlameBox): void;
  /** Boxes that it refuses are dimmed. */
  highlight?(box: FlameBox): boolean;
  colour?(box: FlameBox, colours: Palette): string | undefined;
  /** Replaces the figure at a box's right end. */
  caption?(box: FlameBox): string;
  /** More lines for the tooltip. */
  describe?(box: FlameBox): ComponentChildren;
}

interface Painted {
  box: FlameBox;
  left: number;
  width: number;
}

/** Callers above, callees below. A click selects; a double click or Enter zooms; arrows walk. */
export function FlameGraph(props: Props) {
  const { nodes, format, label } = props;
  const [hovered, setHovered] = useState<string>();
  const [scroll, setScroll] = useState(0);
  const scroller = useRef<HTMLDivElement>(null);
  const last = useRef<{ layout?: FlameLayout; pointing?: boolean; painted: Painted[] }>({ painted: [] }).current;
  // Boxes do not swap places under the pointer.
  const layout = useMemo(() => layOutFlame(nodes, last.pointing ? last.layout : undefined), [nodes]);
  last.layout = layout;
  const focus = layout.boxes.get(props.focus) ?? layout.root;
  const rows = useMemo(() => {
    let deepest = 0;
    const pending = [focus];
    for (const box of pending) {
      deepest = Math.max(deepest, box.depth);
      for (const child of box.children) if (child.total * 2000 > focus.total) pending.push(child);
    }
    return deepest + 1;
  }, [focus]);

  const drawBox = ({ context, colours }: Surface, { box, left, width }: Painted) => {
    const top = box.depth * ROW - scroll;
    const own = box.parent ? nameColour(box.name, colours.dark) : colours.border;
    const dim = box.parent && (box.depth < focus.depth || props.highlight?.(box) === false);
    context.globalAlpha = dim ? 0.35 : 1;
    context.fillStyle = props.colour?.(box, colours) ?? own;
    context.beginPath();
    context.roundRect(left, top, Math.max(width - 1, 1), ROW - 1, width > 6 ? 3 : 0);
    context.fill();
    context.globalAlpha = 1;
    if (box.key === hovered || box.key === props.selected) {
      context.strokeStyle = box.key === props.selected ? colours.text : colours.muted;
      context.lineWidth = 1.5;
      context.beginPath();
      context.roundRect(left + 0.75, top + 0.75, Math.max(width - 2.5, 0), ROW - 2.5, 2.5);
      context.stroke();
    }
    if (width < 26) return;
    const all = focus.parent ? "All (click to zoom out)" : "All";
    const name = box.parent ? fitName(box.name, width - 11) : fitText(all, width - 11);
    context.fillStyle = dim ? colours.muted : colours.text;
    context.fillText(name, left + 5, top + ROW / 2);
    const figure = props.caption?.(box) ?? format(box.total);
    if (textWidth(name) + textWidth(figure) + 24 > width) return;
    context.globalAlpha = 0.72;
    context.fillText(figure, left + width - 7 - textWidth(figure), top + ROW / 2);
  };

  const draw = (surface: Surface) => {
    const scale = surface.width / (focus.total || 1);
    const pending: Painted[] = [{ box: focus, left: 0, width: surface.width }];
    for (const { box } of pending) {
      if (box.depth * ROW > scroll + surface.height) break;
      let tiny: Painted | undefined;
      for (const child of box.children) {
        const place = { box: child, left: (child.start - focus.start) * scale, width: child.total * scale };
        if (place.width >= NARROWEST) pending.push(place);
        else tiny = tiny ? { ...tiny, width: tiny.width + place.width } : place;
      }
      // What is too narrow to tell apart still takes its room, so that busy never looks idle.
      if (!tiny) continue;
      surface.context.fillStyle = surface.colours.border;
      surface.context.fillRect(tiny.left, tiny.box.depth * ROW - scroll, tiny.width, ROW - 1);
    }
    for (let box = focus.parent; box; box = box.parent) pending.push({ box, left: 0, width: surface.width });
    last.painted = pending.filter(({ box }) => (box.depth + 1) * ROW > scroll);
    for (const place of last.painted) drawBox(surface, place);
  };

  const boxAt = ({ offsetX: x, offsetY: y }: MouseEvent) => {
    const depth = Math.floor((y + scroll) / ROW);
    return last.painted.find(({ box, left, width }) => box.depth === depth && x >= left && x < left + width)?.box;
  };

  const onPointerMove = (event: PointerEvent) => {
    const box = boxAt(event);
    last.pointing = true;
    setHovered(box?.key);
    if (!box?.parent) return hideTooltip();
    showTooltip(
      event,
      <>
        <strong>{shortName(box.name)}</strong>
        {shortName(box.name) !== box.name && <code>{abridge(box.name)}</code>}
        {props.describe?.(box) ?? (
          <Facts
            rows={[[label, `${format(box.total)} · ${formatPercent(box.total, props.whole ?? layout.root.total)}`]]}
          />
        )}
      </>,
    );
  };

  const onKeyDown = (event: KeyboardEvent) => {
    const box = layout.boxes.get(props.selected ?? "") ?? focus;
    const siblings = box.parent?.children ?? [];
    const moves: Record<string, FlameBox | undefined> = {
      ArrowUp: box.parent,
      ArrowDown: box.children[0],
      ArrowLeft: siblings[siblings.indexOf(box) - 1],
      ArrowRight: siblings[siblings.indexOf(box) + 1],
    };
    if (event.key === "Enter") props.onFocus(box.key, box);
    else if (event.key === "Backspace") props.onFocus("", layout.root);
    else if (!(event.key in moves)) return;
    event.preventDefault();
    const next = moves[event.key];
    if (!next) return;
    if (focus.parent && !pathTo(next).includes(focus)) props.onFocus(next.key, next);
    props.onSelect(next);
    const height = scroller.current?.clientHeight ?? 0;
    scroller.current?.scrollTo(0, Math.min(Math.max(scroll, (next.depth + 1) * ROW - height), next.depth * ROW));
  };

  return (
    <div
      ref={scroller}
      class="flame"
      role="application"
      // biome-ignore lint/a11y/noNoninteractiveTabindex: the arrow keys walk the graph.
      tabIndex={0}
      aria-label={`Flame graph: ${label}`}
      onScroll={(event) => setScroll(event.currentTarget.scrollTop)}
      onKeyDown={onKeyDown}
    >
      <div style={{ height: `max(${rows * ROW + 8}px, 100cqh)` }}>
        <div class="flame-sight">
          <Canvas
            draw={draw}
            style={{ cursor: hovered === undefined ? "default" : "pointer" }}
            onPointerMove={onPointerMove}
            onPointerLeave={() => {
              last.pointing = false;
              setHovered(undefined);
              hideTooltip();
            }}
            onClick={(event) => {
              const box = boxAt(event);
              if (box && box.depth < focus.depth) props.onFocus(box.key, box);
              else if (box) props.onSelect(box);
            }}
            onDblClick={(event) => {
              const box = boxAt(event);
              if (box) props.onFocus(box.key, box);
            }}
          />
        </div>
      </div>
    </div>
  );
}
