// Sites that differ only in their callers look alike in a table. This finds a frame that tells each apart.
import type { Frame, Row } from "./SiteName";

type Listed = Pick<Row, "key" | "blamed" | "tag" | "thread" | "typeName" | "zone" | "stack">;

/** The sets of rows that read the same. */
export function findTwins<T extends Listed>(rows: readonly T[]): T[][] {
  const alike = new Map<string, T[]>();
  for (const row of rows) {
    const { blamed, tag, thread, typeName, zone } = row;
    const look = [blamed?.function, blamed?.key, blamed?.line, blamed?.through, tag, thread, typeName, zone].join("\n");
    alike.set(look, [...(alike.get(look) ?? []), row]);
  }
  return [...alike.values()].filter((twins) => twins.length > 1);
}

const isUnnamed = (frame: Frame) => /\+0x[\da-f]+$/.test(frame.function);

/** By row key, the frame that the fewest of its twins have. Among equals, named callers come first, innermost first. */
export function tellingFrames(rows: readonly Listed[]): Map<string, Frame> {
  const telling = new Map<string, Frame>();
  const id = (frame: Frame) => `${frame.function}:${frame.runtime ? "" : frame.line}`;
  for (const twins of findTwins(rows)) {
    const counts = new Map<string, number>();
    for (const { stack } of twins)
      for (const key of new Set(stack.map(id))) counts.set(key, (counts.get(key) ?? 0) + 1);
    for (const { key, stack } of twins) {
      const blamed = Math.max(
        stack.findIndex(({ blamed }) => blamed),
        0,
      );
      const candidates = [...stack.slice(blamed), ...stack.slice(0, blamed).reverse()].filter(
        (frame) => counts.get(id(frame)) !== twins.length,
      );
      const rank = (frame: Frame) =>
        (isUnnamed(frame) || frame.library ? twins.length : 0) + (counts.get(id(frame)) ?? 0);
      const [best] = candidates.sort((a, b) => rank(a) - rank(b));
      if (best) telling.set(key, best);
    }
  }
  return telling;
}
