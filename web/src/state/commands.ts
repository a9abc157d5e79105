import { signal } from "@preact/signals";
import { useLayoutEffect, useRef } from "preact/hooks";

export interface Command {
  /** `KeyboardEvent.key` in lower case, "space", or either behind "ctrl+", which Cmd also satisfies. */
  keys: readonly string[];
  label: string;
  /** Returning false passes the key on to the next command that has it. */
  run(): unknown;
}

interface Group {
  title: string;
  commands: { current: readonly Command[] };
}

/** The commands of everything on screen, oldest first. */
export const commandGroups = signal<readonly Group[]>([]);

/** Binds keys while the component is on screen, and lists them in the help under `title`. */
export function useCommands(title: string, list: readonly Command[]) {
  const commands = useRef(list);
  commands.current = list;
  useLayoutEffect(() => {
    const group = { title, commands };
    commandGroups.value = [...commandGroups.peek(), group];
    return () => {
      commandGroups.value = commandGroups.peek().filter((other) => other !== group);
    };
  }, [title]);
}

/** Whether the focused element, or an open dialog or menu, has its own use for the key. */
function belongsToTarget({ target, key }: KeyboardEvent): boolean {
  if (!(target instanceof Element)) return false;
  if (target.closest("input:not([type=checkbox]), textarea")) return true;
  if (document.querySelector("dialog[open], :popover-open")) return true;
  return key === " " && target.matches(":is(button, select, input, summary):focus-visible");
}

addEventListener("keydown", (event) => {
  if (event.defaultPrevented || event.altKey || belongsToTarget(event)) return;
  const key = (event.ctrlKey || event.metaKey ? "ctrl+" : "") + (event.key === " " ? "space" : event.key.toLowerCase());
  const commands = commandGroups.peek().flatMap((group) => group.commands.current);
  if (commands.reverse().some((command) => command.keys.includes(key) && command.run() !== false)) {
    event.preventDefault();
  }
});

// A clicked button lets go of the focus, so that Space pauses instead of pressing it again.
addEventListener("click", ({ detail, target }) => {
  if (detail > 0 && target instanceof Element && !target.closest("dialog, [popover]")) target.closest("button")?.blur();
});
