import type { ComponentChildren } from "preact";
import { useRef, useState } from "preact/hooks";
import { useCommands } from "../state/commands";
import { showMessage } from "../state/message";
import { Icon, type IconName } from "./Icon";

interface ButtonProps {
  icon?: IconName;
  /** The tooltip, and the name of a button that shows only an icon. */
  title?: string;
  pressed?: boolean;
  primary?: boolean;
  disabled?: boolean;
  onClick(): void;
  children?: ComponentChildren;
}

export function Button({ icon, title, pressed, primary, disabled, onClick, children }: ButtonProps) {
  return (
    <button
      type="button"
      class={`button${children ? "" : " plain"}${primary ? " primary" : ""}`}
      title={title}
      aria-label={children ? undefined : title}
      aria-pressed={pressed}
      disabled={disabled}
      onClick={onClick}
    >
      {icon && <Icon name={icon} />}
      {children}
    </button>
  );
}

export function CopyButton({ text, title }: { text: string; title: string }) {
  const [copied, setCopied] = useState(false);
  // Pages that are neither local nor served over TLS have no clipboard.
  if (!navigator.clipboard) return null;
  const copy = async () => {
    try {
      await navigator.clipboard.writeText(text);
    } catch {
      return showMessage("Could not copy: the browser does not allow it.");
    }
    setCopied(true);
    setTimeout(() => setCopied(false), 1200);
  };
  return <Button icon={copied ? "check" : "copy"} title={title} onClick={copy} />;
}

interface ChoiceProps<T> {
  label: string;
  value: T;
  options: readonly { value: T; label: string; title?: string }[];
  onChange(value: T): void;
}

/** A few choices, all in sight. */
export function Segmented<T>({ label, value, options, onChange }: ChoiceProps<T>) {
  return (
    <fieldset class="segmented" aria-label={label}>
      {options.map((option) => (
        <button
          key={option.label}
          type="button"
          title={option.title}
          aria-pressed={option.value === value}
          onClick={() => onChange(option.value)}
        >
          {option.label}
        </button>
      ))}
    </fieldset>
  );
}

/** Many choices, behind their label. */
export function Select<T>({ label, value, options, onChange }: ChoiceProps<T>) {
  return (
    <label class="select">
      <span class="muted">{label}</span>
      <select
        aria-label={label}
        value={options.findIndex((option) => option.value === value)}
        onChange={(event) => {
          const option = options[event.currentTarget.selectedIndex];
          if (option) onChange(option.value);
        }}
      >
        {options.map((option, index) => (
          <option key={index} value={index} title={option.title}>
            {option.label}
          </option>
        ))}
      </select>
      <Icon name="down" />
    </label>
  );
}

interface SearchProps {
  label: string;
  value: string;
  onInput(text: string): void;
  /** Enter gives 1, Shift+Enter -1. */
  onStep?(direction: 1 | -1): void;
}

/** A view's search field, which Ctrl+F and / reach. */
export function SearchBox({ label, value, onInput, onStep }: SearchProps) {
  const input = useRef<HTMLInputElement>(null);
  useCommands("Search", [{ keys: ["ctrl+f", "/"], label, run: () => input.current?.select() }]);
  return (
    <label class="search">
      <Icon name="search" />
      <input
        ref={input}
        type="search"
        aria-label={label}
        placeholder={label}
        spellcheck={false}
        value={value}
        onInput={(event) => onInput(event.currentTarget.value)}
        onKeyDown={(event) => {
          if (event.key === "Enter") onStep?.(event.shiftKey ? -1 : 1);
          if (event.key === "Escape" && !value) event.currentTarget.blur();
        }}
      />
      {!value && <kbd>/</kbd>}
    </label>
  );
}
