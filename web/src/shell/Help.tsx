import { useRef } from "preact/hooks";
import { type Command, commandGroups, useCommands } from "../state/commands";
import { Button } from "../ui/controls";
import { walkControls } from "../ui/focus";

const GESTURES = new Map<string, [string, string][]>([
  [
    "Charts",
    [
      ["Move the cursor", "← →"],
      ["Move it further", "PageUp PageDown"],
      ["Select a range", "Shift+← Shift+→ Drag"],
      ["Select a frame", "Enter Click"],
      ["Pan", "Shift+Drag"],
      ["Zoom", "Ctrl+Wheel"],
    ],
  ],
  [
    "Lanes",
    [
      ["Walk frames and zones", "↑ ↓ ← →"],
      ["Previous, next lane", "PageUp PageDown"],
    ],
  ],
  [
    "Flame graphs and tables",
    [
      ["Walk", "↑ ↓ ← →"],
      ["Zoom in or unfold (or double-click)", "Enter"],
      ["Zoom out", "Backspace"],
      ["Expand a whole subtree", "*"],
      ["Next, previous search result", "Enter Shift+Enter"],
    ],
  ],
]);

const spell = (key: string) => key.replace("escape", "esc").replace(/\b[a-z]/g, (letter) => letter.toUpperCase());

function Keys({ keys }: { keys: readonly string[] }) {
  return (
    <span class="keys">
      {keys.map((key) => (
        <kbd key={key}>{key}</kbd>
      ))}
    </span>
  );
}

/** Lists what the keys do on this screen. Clicking an entry does it too. */
export function Help() {
  const dialog = useRef<HTMLDialogElement>(null);
  const open = () => dialog.current?.showModal();
  useCommands("General", [{ keys: ["?"], label: "Show this help", run: open }]);

  const sections = new Map<string, Command[]>();
  for (const { title, commands } of commandGroups.value) {
    sections.set(title, [...(sections.get(title) ?? []), ...commands.current]);
  }
  for (const [title] of GESTURES) sections.set(title, sections.get(title) ?? []);
  const run = (command: Command) => {
    dialog.current?.close();
    command.run();
  };
  return (
    <>
      <Button icon="help" title="Keyboard shortcuts (?)" onClick={open} />
      <dialog ref={dialog} class="help" aria-label="Keyboard shortcuts" closedby="any" onKeyDown={walkControls}>
        <header>
          <h2>Keyboard shortcuts</h2>
          <Button icon="close" title="Close" onClick={() => dialog.current?.close()} />
        </header>
        <div class="help-columns">
          {[...sections].map(([title, commands]) => (
            <section key={title}>
              <h3 class="heading">{title}</h3>
              {commands.map((command) => (
                <button key={command.label} type="button" class="help-line menu-item" onClick={() => run(command)}>
                  {command.label}
                  <Keys keys={command.keys.filter((key) => key !== "=").map(spell)} />
                </button>
              ))}
              {GESTURES.get(title)?.map(([label, keys]) => (
                <div key={label} class="help-line">
                  {label}
                  <Keys keys={keys.split(" ")} />
                </div>
              ))}
            </section>
          ))}
        </div>
      </dialog>
    </>
  );
}
