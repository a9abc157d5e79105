import { abridge } from "./format";
import { memoize } from "./memo";

/** Longer names are cut before they are parsed; no label has room for more. */
const LONGEST_PARSED = 2000;
const CLOSURE = /^\{\{?(closure|async|coroutine|lambda)/;

/** Splits at each `separator` that lies outside all brackets. */
function splitOutside(text: string, separator: string): string[] {
  const parts = [];
  let depth = 0;
  let start = 0;
  for (let at = 0; at < text.length; at++) {
    const letter = text.charAt(at);
    if (depth === 0 && at >= start && text.startsWith(separator, at)) {
      parts.push(text.slice(start, at));
      start = at + separator.length;
    } else if ("<([{".includes(letter)) depth++;
    else if (">)]}".includes(letter) && text[at - 1] !== "-") depth = Math.max(depth - 1, 0);
  }
  return [...parts, text.slice(start)];
}

const withoutModules = (text: string) => text.replace(/\b(?:\w+::)+(?=[\w{])/g, "");

/** The type in `<Type as Trait>`, `<impl Trait for Type>`, `<impl Type>` or `<Type>`. */
function implementingType(segment: string): string {
  const inner = segment.slice(1, -1);
  if (inner.startsWith("impl ")) return splitOutside(inner.slice(5), " for ").at(-1) ?? inner;
  return splitOutside(inner, " as ")[0] ?? inner;
}

function pathSegments(name: string): string[] {
  const segments: string[] = [];
  for (const segment of splitOutside(name, "::")) {
    const bracketed = segment.startsWith("<") && segment.endsWith(">");
    if (bracketed && (segments.length === 0 || segment.startsWith("<impl "))) segments.push(implementingType(segment));
    else if (bracketed) segments.push(`${segments.pop()}${segment}`);
    else if (!segment.startsWith("{impl#")) segments.push(segment);
  }
  return segments;
}

/** Drops generic arguments and a C++ parameter list. */
const bare = (segment: string) => (segment.startsWith("operator") ? segment : segment.replace(/(?<=\w)[<(].*/s, ""));

/** Ever shorter spellings of a function's name: `Grid<f32>::clone`, `Grid::clone`, `clone`. */
export function shortNames(name: string): [string, string, string] {
  const segments = pathSegments(abridge(name, LONGEST_PARSED));
  let suffix = "";
  while (segments.length > 1 && CLOSURE.test(segments.at(-1) ?? "")) {
    suffix = segments.pop()?.includes("async") ? " {async}" : " {closure}";
  }
  const tail = segments.slice(-2).map(withoutModules);
  const plain = tail.map(bare);
  return [tail.join("::") + suffix, plain.join("::") + suffix, plain.at(-1) + suffix];
}

/** The name as tables and lists show it. */
export const shortName = memoize((name) => {
  const [generic, plain] = shortNames(name);
  return abridge(generic.length <= 48 ? generic : plain, 160);
});

/** The crate and the innermost module, or empty strings where the name has no path. */
export const originOf = memoize((name) => {
  const [, crate = "", modules = ""] = /(?:^|[<&\s[(])(\w+)::((?:[a-z_]\w*::(?!\{))*)/.exec(name.slice(0, 200)) ?? [];
  return { crate, module: modules.split("::").at(-2) ?? "" };
});

/** FNV-1a; `seed` chains one hash onto another. */
export function hashText(text: string, seed = 0x811c9dc5): number {
  let hash = seed;
  for (let at = 0; at < text.length; at++) hash = Math.imul(hash ^ text.charCodeAt(at), 0x01000193);
  return hash >>> 0;
}
