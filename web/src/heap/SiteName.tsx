import type { SiteRow, StackFrame } from "../generated/heapline/v1/view_pb";
import { abridge, fileName, plural } from "../lib/format";
import type { Plain } from "../net/messages";
import type { Group } from "../state/filters";
import { FunctionName } from "../ui/FunctionName";

export type Row = Plain<SiteRow>;
export type Frame = Plain<StackFrame>;

export const place = ({ file, line }: Frame) => (file ? abridge(fileName(file), 80) + (line ? `:${line}` : "") : "");

export const namesCode = ({ id }: Group) => id === "site" || id === "stack" || id === "function";

/** A row of the table of sites or of a comparison. */
type Named = Pick<Row, "key" | "label" | "blamed" | "typeName" | "tag" | "thread" | "zone"> & {
  sites?: number;
  stack?: readonly Frame[];
};

export const rowName = (row: Named) => abridge(row.label, 160);

/** Rows of one function and line differ only in these. */
function callers({ stack = [] }: Named): string {
  const own = stack
    .slice(stack.findIndex(({ blamed }) => blamed))
    .filter((frame) => frame.blamed || !(frame.runtime || frame.library));
  const names = own.slice(0, 12).map(({ shortName }) => abridge(shortName, 80));
  return names
    .filter((name, index) => index > 0 && name !== names[index - 1])
    .map((name) => ` ‹ ${name}`)
    .join("");
}

/** A table's first cell: who is to blame, and what sets the row apart from others of that function. */
export function SiteName({ row, group, via }: { row: Named; group: Group; via?: Frame }) {
  const { blamed } = row;
  if (!blamed || !namesCode(group)) {
    return (
      <>
        <span class={row.key ? "name clip" : "clip muted"}>{rowName(row)}</span>
        <span class="place clip">{row.sites && plural(row.sites, "site")}</span>
      </>
    );
  }
  const labels = group.id === "site" ? [row.typeName, row.tag] : [];
  const within = group.id === "site" ? [row.thread, row.zone].map((name) => abridge(name, 60)) : [];
  const context =
    [
      place(blamed),
      blamed.through && `through ${abridge(blamed.through, 80)}`,
      via && `via ${abridge(via.shortName, 80)}`,
      ...within,
    ]
      .filter(Boolean)
      .join(" · ") + (group.id === "function" ? "" : callers(row));
  return (
    <>
      <FunctionName of={blamed} />
      {labels.filter(Boolean).map((label) => (
        <span key={label} class="badge clip">
          {abridge(label, 40)}
        </span>
      ))}
      <span class="place clip" title={abridge(context)}>
        {context}
      </span>
    </>
  );
}
