import { useState } from "preact/hooks";
import type { Column } from "./Table";

export type SortedColumn<Row> = Column<Row> & { by(row: Row): number | string };

/** Sorts in the page, for tables that have all their rows. Gives the properties that `Table` needs for it. */
export function useSorted<Row>(
  columns: readonly SortedColumn<Row>[],
  rows: readonly Row[],
  first: string,
  question: string,
) {
  const initial = (column: string) => ({ column, ascending: !columns.find(({ id }) => id === column)?.width });
  const [sort, setSort] = useState(initial(first));
  const by = columns.find(({ id }) => id === sort.column)?.by ?? (() => 0);
  const compare = (a: Row, b: Row) => (by(a) < by(b) ? -1 : by(a) > by(b) ? 1 : 0) * (sort.ascending ? 1 : -1);
  return {
    columns: columns.map((column) => ({ ...column, sortable: true })),
    rows: rows.toSorted(compare),
    question: `${question} ${sort.column} ${sort.ascending}`,
    sort,
    onSort: (column: string) =>
      setSort(column === sort.column ? { column, ascending: !sort.ascending } : initial(column)),
  };
}
