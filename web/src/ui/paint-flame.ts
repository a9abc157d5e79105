import { describeChain } from "../lib/chains";
import type { FlameBox, FlameRow } from "../lib/flame-layout";
import type { Palette } from "../state/theme";
import type { Surface } from "./Canvas";
import { fitName, fitText, nameColour, textWidth } from "./paint";

export const FLAME_ROW = 19;
const NARROWEST = 1.5;

export interface FlameScene {
  rowOf(box: FlameBox): FlameRow;
  /** The box that fills the width. */
  focus: FlameBox;
  scroll: number;
  selected?: FlameBox;
  hovered?: FlameBox;
  caption(box: FlameBox): string;
  /** Boxes that it refuses are dimmed. */
  highlight?(box: FlameBox): boolean;
  colour?(box: FlameBox, colours: Palette): string | undefined;
}

export interface Painted {
  box: FlameBox;
  left: number;
  width: number;
}

function paintBox({ context, colours }: Surface, scene: FlameScene, { box, left, width }: Painted) {
  const { row, chain } = scene.rowOf(box);
  const top = row * FLAME_ROW - scene.scroll;
  const dim = box.parent && (box.depth < scene.focus.depth || scene.highlight?.(box) === false);
  context.globalAlpha = dim ? 0.35 : 1;
  context.fillStyle = chain
    ? colours.border
    : (scene.colour?.(box, colours) ?? (box.parent ? nameColour(box.shown, colours.dark) : colours.border));
  context.beginPath();
  context.roundRect(left, top, Math.max(width - 1, 1), FLAME_ROW - 1, width > 6 ? 3 : 0);
  context.fill();
  context.globalAlpha = 1;
  if (box === scene.hovered || box === scene.selected) {
    context.strokeStyle = box === scene.selected ? colours.text : colours.muted;
    context.lineWidth = 1.5;
    context.beginPath();
    context.roundRect(left + 0.75, top + 0.75, Math.max(width - 2.5, 0), FLAME_ROW - 2.5, 2.5);
    context.stroke();
  }
  if (width < 26) return;
  const all = scene.focus.parent ? "All (click to zoom out)" : "All";
  const words = chain ? describeChain(chain.map(({ shown }) => shown)) : !box.parent && all;
  const name = words ? fitText(words, width - 11) : fitName(box.shown.shortName, width - 11);
  context.fillStyle = dim || chain ? colours.muted : colours.text;
  context.fillText(name, left + 5, top + FLAME_ROW / 2);
  const figure = scene.caption(box);
  if (textWidth(name) + textWidth(figure) + 24 > width) return;
  context.globalAlpha = 0.72;
  context.fillText(figure, left + width - 7 - textWidth(figure), top + FLAME_ROW / 2);
  context.globalAlpha = 1;
}

/** Returns the boxes in sight. */
export function paintFlame(surface: Surface, scene: FlameScene): Painted[] {
  const { focus, scroll, rowOf } = scene;
  const topOf = (box: FlameBox) => rowOf(box).row * FLAME_ROW - scroll;
  const scale = surface.width / (focus.total || 1);
  const pending: Painted[] = [{ box: focus, left: 0, width: surface.width }];
  surface.context.fillStyle = surface.colours.border;
  for (const { box } of pending) {
    if (topOf(box) > surface.height) continue;
    let tiny: Painted | undefined;
    for (const child of box.children) {
      const place = { box: child, left: (child.start - focus.start) * scale, width: child.total * scale };
      if (place.width >= NARROWEST) pending.push(place);
      else if (tiny) tiny.width += place.width;
      else tiny = place;
    }
    // What is too narrow to tell apart still takes its room, so that busy never looks idle.
    if (tiny) surface.context.fillRect(tiny.left, topOf(tiny.box), tiny.width, FLAME_ROW - 1);
  }
  for (let box = focus.parent; box; box = box.parent) pending.push({ box, left: 0, width: surface.width });
  const inSight = pending.filter(
    ({ box }) => (rowOf(box).chain?.[0] ?? box) === box && topOf(box) > -FLAME_ROW && topOf(box) < surface.height,
  );
  for (const place of inSight) paintBox(surface, scene, place);
  return inSight;
}
