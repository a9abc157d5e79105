/** As the server's filters: any part of a name in any case, with `*` for any text and `?` for one character. */
export function wildcard(pattern: string): (name: string) => boolean {
  const source = (part: string) => part.replace(/[.+^${}()|[\]\\]/g, "\\$&").replaceAll("?", ".");
  const parts = pattern
    .trim()
    .split("*")
    .map((part) => new RegExp(source(part), "gisu"));
  // Taking each part at its first match needs no backtracking.
  return (name) => {
    let from = 0;
    return parts.every((part) => {
      part.lastIndex = from;
      const found = part.test(name);
      from = part.lastIndex;
      return found;
    });
  };
}
