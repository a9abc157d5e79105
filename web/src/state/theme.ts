import { computed, signal } from "@preact/signals";
import { storage } from "../lib/storage";

const STORAGE_KEY = "heapline-theme";
const TOKENS = [
  ...["page", "panel", "raised", "hover", "border", "grid", "text", "muted", "faint", "accent", "selected"],
  ...["heap", "rss", "peak", "churn", "good", "warning", "danger", "sans", "mono"],
] as const;

export type Palette = Record<(typeof TOKENS)[number], string> & { dark: boolean };

const system = matchMedia("(prefers-color-scheme: dark)");
const dark = signal(false);

function apply() {
  const theme = storage.getItem(STORAGE_KEY) ?? (system.matches ? "dark" : "light");
  document.documentElement.dataset.theme = theme;
  dark.value = theme === "dark";
}
system.addEventListener("change", apply);
apply();

/** Switching back to the system's theme follows the system again. */
export function toggleTheme() {
  if (dark.value !== system.matches) storage.removeItem(STORAGE_KEY);
  else storage.setItem(STORAGE_KEY, dark.value ? "light" : "dark");
  apply();
}

/** The design tokens of styles/tokens.css, for canvases. */
export const palette = computed(() => {
  const style = getComputedStyle(document.documentElement);
  const tokens = TOKENS.map((token) => [token, style.getPropertyValue(`--${token}`)]);
  return { ...Object.fromEntries(tokens), dark: dark.value } as Palette;
});
