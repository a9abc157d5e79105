/** A function as the server describes it. The page never shortens or matches a name itself. */
export interface Shown {
  function: string;
  shortName: string;
  crateName: string;
  runtime: boolean;
  /** Set where several functions have the name. */
  key?: string;
}

export const NAMELESS: Shown = { function: "", shortName: "", crateName: "", runtime: false };

/** What stands for the function in filters and links. */
export const keyOf = (shown: Shown) => shown.key || shown.function;

/** Empty for code that is not Rust, whose `crateName` is that of its library or executable. */
export const crateOf = ({ function: name, crateName }: Shown) => (name.includes(`${crateName}::`) ? crateName : "");

/** FNV-1a; `seed` chains one hash onto another. */
export function hashText(text: string, seed = 0x811c9dc5): number {
  let hash = seed;
  for (let at = 0; at < text.length; at++) hash = Math.imul(hash ^ text.charCodeAt(at), 0x01000193);
  return hash >>> 0;
}
