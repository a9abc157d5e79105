/** As the server's search: any part of a name, in any case, where `*` is any text and `?` one character. */
export function searchFor(text: string): (name: string) => boolean {
  const fold = (name: string) => name.replaceAll("::{", " {");
  const pattern = (part: string) => new RegExp(part.replace(/[\\^$.+()[\]{}|]/g, "\\$&").replaceAll("?", "."), "isu");
  const parts = fold(text.trim()).split(/[*…]/).map(pattern);
  // Taking each part at its first match needs no backtracking.
  return (name) => {
    let rest = fold(name);
    return parts.every((part) => {
      const found = part.exec(rest);
      if (found) rest = rest.slice(found.index + found[0].length);
      return found !== null;
    });
  };
}
