import type { ComponentChildren } from "preact";
import { Icon } from "./Icon";

/** Says why there is nothing to show, and what to do next. */
export function Empty({ title, children }: { title: string; children?: ComponentChildren }) {
  return (
    <div class="empty">
      <h2>{title}</h2>
      {children}
    </div>
  );
}

/** A line across a view, about something that affects its figures. */
export function Notice({ children }: { children: ComponentChildren }) {
  return (
    <div class="notice" role="status">
      <Icon name="warning" />
      {children}
    </div>
  );
}

/** A sentence of the server's, with what it has between backticks set as code. */
export function WithCode({ text }: { text: string }) {
  return <>{text.split("`").map((part, index) => (index % 2 ? <code key={index}>{part}</code> : part))}</>;
}
