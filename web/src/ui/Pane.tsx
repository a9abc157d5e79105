import type { ComponentChildren } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";
import { abridge } from "../lib/format";
import { Button } from "./controls";
import { passFocusOn, walkControls } from "./focus";

interface Props {
  label?: string;
  title: ComponentChildren;
  fullName?: string;
  closeTitle?: string;
  /** Its links open another pane in its place. */
  leadsOn?: boolean;
  /** Without it, the pane stays. */
  onClose?(): void;
  children: ComponentChildren;
}

/** The pane beside a view. */
export function Pane({
  label = "Details",
  title,
  fullName,
  closeTitle = "Close (Esc)",
  leadsOn,
  onClose,
  children,
}: Props) {
  const pane = useRef<HTMLElement>(null);
  useLayoutEffect(() => {
    const element = pane.current;
    return () => {
      if (element) passFocusOn(element, leadsOn ? "successor" : "before");
    };
  }, []);
  return (
    <aside ref={pane} class="pane" aria-label={label} tabIndex={-1} data-panel onKeyDown={walkControls}>
      {/* The button comes last for the keys, and is placed beside the title. */}
      <header class="pane-title">
        <h2 class="clip">{title}</h2>
        {fullName && fullName !== title && <code>{abridge(fullName, 240)}</code>}
      </header>
      {children}
      <span class="pane-close">{onClose && <Button icon="close" title={closeTitle} onClick={onClose} />}</span>
    </aside>
  );
}
