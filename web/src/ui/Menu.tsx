import type { ComponentChildren } from "preact";
import { useId, useRef, useState } from "preact/hooks";
import { Icon } from "./Icon";

interface MenuProps {
  label: string;
  button: ComponentChildren;
  align?: "left" | "right";
  children: ComponentChildren;
}

/** A button with a popover, which closes when a `.menu-item` in it is clicked. */
export function Menu({ label, button, align = "left", children }: MenuProps) {
  const id = useId();
  const popover = useRef<HTMLDivElement>(null);
  const [open, setOpen] = useState(false);
  const place = (anchor: HTMLElement) => {
    const box = anchor.getBoundingClientRect();
    const side = align === "left" ? `auto auto ${box.left}px` : `${innerWidth - box.right}px auto auto`;
    popover.current?.style.setProperty("inset", `${box.bottom + 6}px ${side}`);
  };
  return (
    <>
      <button type="button" class="button" title={label} popovertarget={id} onClick={(e) => place(e.currentTarget)}>
        {button}
        <Icon name="down" />
      </button>
      <div
        ref={popover}
        id={id}
        class="menu"
        popover="auto"
        onToggle={(event) => setOpen(event.newState === "open")}
        onClickCapture={({ target, currentTarget }) => {
          if (target instanceof Element && target.closest(".menu-item")) currentTarget.hidePopover();
        }}
      >
        {open && children}
      </div>
    </>
  );
}
