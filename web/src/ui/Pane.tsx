import type { ComponentChildren } from "preact";
import { abridge } from "../lib/format";
import { Button } from "./controls";

interface PaneProps {
  title: string;
  fullName?: string;
  onClose(): void;
  children: ComponentChildren;
}

export function Pane({ title, fullName, onClose, children }: PaneProps) {
  return (
    <aside class="pane" aria-label="Details">
      <header class="pane-title">
        <h2 class="clip">{title}</h2>
        <Button icon="close" title="Close (Esc)" onClick={onClose} />
        {fullName && fullName !== title && <code>{abridge(fullName, 240)}</code>}
      </header>
      {children}
    </aside>
  );
}
