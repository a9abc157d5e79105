import { signal } from "@preact/signals";
import type { ComponentChildren } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";

const tip = signal<{ x: number; y: number; content: ComponentChildren } | undefined>(undefined);

export function showTooltip(at: { clientX: number; clientY: number }, content: ComponentChildren) {
  tip.value = { x: at.clientX, y: at.clientY, content };
}

export function hideTooltip() {
  tip.value = undefined;
}

/** The page's one tooltip. */
export function Tooltip() {
  const box = useRef<HTMLDivElement>(null);
  const shown = tip.value;
  useLayoutEffect(() => {
    if (!shown || !box.current) return;
    const { offsetWidth: width, offsetHeight: height, style } = box.current;
    const x = shown.x + 14 + width < innerWidth ? shown.x + 14 : shown.x - 10 - width;
    const y = shown.y + 16 + height < innerHeight ? shown.y + 16 : shown.y - 10 - height;
    style.translate = `${Math.max(x, 4)}px ${Math.max(y, 4)}px`;
  });
  return shown ? (
    <div ref={box} class="tooltip" role="tooltip">
      {shown.content}
    </div>
  ) : null;
}
