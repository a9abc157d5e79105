import type { ComponentChildren } from "preact";
import { useId, useLayoutEffect, useRef, useState } from "preact/hooks";
import { focusInside, walkControls } from "./focus";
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
  useLayoutEffect(() => {
    if (open) focusInside(popover.current);
  }, [open]);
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
        role="dialog"
        aria-label={label}
        onKeyDown={walkControls}
        onFocusOut={({ relatedTarget, currentTarget }) => {
          // Left open behind the focus, it would hold back every shortcut. Its own button toggles it.
          const to = relatedTarget instanceof Element ? relatedTarget : undefined;
          if (to && !currentTarget.contains(to) && to !== currentTarget.previousElementSibling)
            currentTarget.hidePopover();
        }}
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
