// Moving the focus without Tab. An element marked `data-panel` is a stop of `focusPanel`.
const CONTROLS = "a[href], button:enabled, input";

const allPanels = () => [...document.querySelectorAll<HTMLElement>("[data-panel]")];

/** Focuses the next or previous panel of the page. */
export function focusPanel(direction: 1 | -1) {
  const panels = allPanels();
  const focused = document.activeElement ?? document.body;
  const side = direction > 0 ? Node.DOCUMENT_POSITION_FOLLOWING : Node.DOCUMENT_POSITION_PRECEDING;
  if (direction < 0) panels.reverse();
  const next = panels.find((panel) => !panel.contains(focused) && focused.compareDocumentPosition(panel) & side);
  (next ?? panels[0])?.focus({ focusVisible: true } as FocusOptions);
}

/** A `keydown` handler with which the up and down arrows walk the controls inside its element. */
export function walkControls(event: KeyboardEvent) {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  const within = event.currentTarget as Element;
  const dialog = (event.target as Element).closest("dialog");
  if (!step || (dialog && dialog !== within)) return;
  const controls = [...within.querySelectorAll<HTMLElement>(CONTROLS)];
  const at = controls.indexOf(event.target as HTMLElement);
  controls.at(at < 0 ? Math.min(step, 0) : (at + step) % controls.length)?.focus();
  event.preventDefault();
}

/** Focuses the first control inside `element`. */
export const focusInside = (element: Element | null) => element?.querySelector<HTMLElement>(CONTROLS)?.focus();

/** For a panel that is about to go: if the keyboard is in it, carries on in the panel before it or in its successor. */
export function passFocusOn(panel: HTMLElement, to: "before" | "successor") {
  if (!panel.matches(":focus-visible, :has(:focus-visible)")) return;
  const index = allPanels().indexOf(panel) - (to === "before" ? 1 : 0);
  requestAnimationFrame(() => {
    if (document.activeElement === document.body) (allPanels()[index] ?? allPanels().at(-1))?.focus();
  });
}

/** Focuses a view's table, or else its first panel. */
export const focusView = (view: Element | null) =>
  (view?.querySelector<HTMLElement>("[role=treegrid]") ?? view?.querySelector<HTMLElement>("[data-panel]"))?.focus();
