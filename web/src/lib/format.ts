/** Stands for a figure that the run's producer cannot supply. It is not zero. */
export const ABSENT = "—";

const grouped = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 });
const minus = (value: number) => (value < 0 ? "−" : "");

/** Three significant digits, with the trailing zeros that keep a live figure from jittering. */
const threeDigits = (value: number) => value.toFixed(value >= 99.95 ? 0 : value >= 9.995 ? 1 : 2);

function scaled(value: number, base: number, units: readonly string[]): string {
  let rest = Math.abs(value);
  let unit = 0;
  for (; rest >= base - 0.5 && unit < units.length - 1; unit++) rest /= base;
  return `${minus(value)}${unit === 0 ? Math.round(rest) : threeDigits(rest)}${units[unit]}`;
}

export const formatBytes = (bytes: number) => scaled(bytes, 1024, [" B", " KiB", " MiB", " GiB", " TiB", " PiB"]);

/** Every digit: "1,234,567". */
export const formatInteger = (count: number) => minus(count) + grouped.format(Math.abs(count));

/** Every digit up to a million, then "1.23 M". */
export const formatCount = (count: number) =>
  Math.abs(count) < 1e6 ? formatInteger(count) : scaled(count, 1000, ["", " k", " M", " G", " T"]);

export function formatDuration(ns: number): string {
  if (Math.abs(ns) < 59.95e9) return scaled(ns, 1000, [" ns", " µs", " ms", " s"]);
  const seconds = Math.round(Math.abs(ns) / 1e9);
  const minutes = Math.floor(seconds / 60);
  const hours = Math.floor(minutes / 60);
  if (hours >= 24) return `${minus(ns)}${Math.floor(hours / 24)} d ${hours % 24} h`;
  return minus(ns) + (hours > 0 ? `${hours} h ${minutes % 60} min` : `${minutes} min ${seconds % 60} s`);
}

/** A moment of the run as "1:02.35", with enough decimals to tell apart moments `resolution` ns apart. */
export function formatTime(ns: number, resolution = 1e7): string {
  const decimals = Math.min(Math.max(Math.ceil(9 - Math.log10(resolution) - 1e-9), 0), 9);
  const units = Math.round(ns / 10 ** (9 - decimals));
  const seconds = Math.floor(units / 10 ** decimals);
  const pad = (value: number, digits = 2) => String(value).padStart(digits, "0");
  const minutes = Math.floor(seconds / 60);
  const head = minutes >= 60 ? `${Math.floor(minutes / 60)}:${pad(minutes % 60)}` : minutes;
  return `${head}:${pad(seconds % 60)}${decimals ? `.${pad(units % 10 ** decimals, decimals)}` : ""}`;
}

export function formatPercent(part: number, whole: number): string {
  if (whole === 0) return ABSENT;
  const percent = (100 * part) / whole;
  return percent > 0 && percent < 0.1 ? "<0.1%" : `${percent.toFixed(Math.abs(percent) >= 99.95 ? 0 : 1)}%`;
}

/** How much `to` differs from `from`, as "+12.5%", "new" or "gone". */
export function formatChange(from: number, to: number): string {
  if (from === to) return "";
  if (from === 0 || to === 0) return to ? "new" : "gone";
  return (to > from ? "+" : "−") + formatPercent(Math.abs(to - from), Math.abs(from));
}

/** Makes a format show "+" on gains. */
export const signed = (format: (value: number) => string) => (value: number) => (value > 0 ? "+" : "") + format(value);

/** "1 block", "2 blocks". */
export const plural = (count: number, noun: string, nouns = `${noun}s`) =>
  `${formatCount(count)} ${count === 1 ? noun : nouns}`;

/** Cuts text that may be of any length, such as a symbol, to what a page can lay out. */
export const abridge = (text: string, limit = 400) => (text.length > limit ? `${text.slice(0, limit)}…` : text);

export const fileName = (path: string) => path.slice(Math.max(path.lastIndexOf("/"), path.lastIndexOf("\\")) + 1);

export const capitalise = (text: string) => text.charAt(0).toUpperCase() + text.slice(1);

/** The server and the SDK give reasons as clauses, with a full stop between two. */
export const asSentence = (clause: string) => `${clause.replace(/\.$/, "").split(". ").map(capitalise).join(". ")}.`;
