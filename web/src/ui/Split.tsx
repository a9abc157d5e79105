import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { clamp } from "../lib/range";

interface Props {
  /** "column" stacks the panes. */
  direction: "row" | "column";
  /** The first pane's share of the space, until the user drags the divider. */
  share: number;
  first: ComponentChildren;
  /** Without it, the first pane takes everything. */
  second: ComponentChildren;
}

export function Split({ direction, share: initial, first, second }: Props) {
  const [share, setShare] = useState(initial);
  const move = (to: number) => setShare(clamp(to, 0.1, 0.9));
  return (
    <div class={`fill split ${direction}`}>
      <div class="fill" style={{ flex: second ? share : 1 }}>
        {first}
      </div>
      {second && (
        <>
          <hr
            tabIndex={0}
            aria-label="Resize panes"
            aria-orientation={direction === "row" ? "vertical" : "horizontal"}
            aria-valuenow={Math.round(share * 100)}
            onPointerDown={(event) => event.currentTarget.setPointerCapture(event.pointerId)}
            onPointerMove={({ currentTarget: divider, pointerId, clientX, clientY }) => {
              const box = divider.parentElement?.getBoundingClientRect();
              if (!box || !divider.hasPointerCapture(pointerId)) return;
              move(direction === "row" ? (clientX - box.left) / box.width : (clientY - box.top) / box.height);
            }}
            onKeyDown={({ key }) => {
              if (key === "ArrowUp" || key === "ArrowLeft") move(share - 0.05);
              if (key === "ArrowDown" || key === "ArrowRight") move(share + 0.05);
            }}
          />
          <div class="fill" style={{ flex: 1 - share }}>
            {second}
          </div>
        </>
      )}
    </div>
  );
}
