import type { ComponentChildren } from "preact";

/** Labelled figures, for tooltips and detail panes. Rows that are `false` or `undefined` are left out. */
export function Facts({ rows }: { rows: readonly (readonly [string, ComponentChildren] | false | undefined)[] }) {
  return (
    <dl class="facts">
      {rows.map(
        (row) =>
          row && (
            <div key={row[0]}>
              <dt>{row[0]}</dt>
              <dd class="number">{row[1]}</dd>
            </div>
          ),
      )}
    </dl>
  );
}
