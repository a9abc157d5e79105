import type { Figures } from "../generated/heapline/v1/view_pb";
import { ABSENT } from "../lib/format";
import type { Plain } from "../net/messages";
import { figure, type Measure } from "../state/questions";
import type { Column } from "../ui/Table";
import type { Row } from "./SiteName";

export function formatFigure(figures: Plain<Figures> | undefined, measure: Measure): string {
  const value = figure(figures, measure);
  return value === undefined ? ABSENT : measure.format(value);
}

/** A column of one figure. With `bars`, each cell shows its size beside the largest of those rows. */
export function figureColumn(measure: Measure, total: Plain<Figures> | undefined, bars?: readonly Row[]): Column<Row> {
  const size = (row: Row) => Math.abs(figure(row.figures, measure) ?? 0);
  const largest = bars?.reduce((most, row) => Math.max(most, size(row)), 1) ?? 1;
  return {
    id: measure.id,
    label: measure.label,
    title: measure.hint,
    width: bars ? 112 : 92,
    sortable: true,
    cell: (row) => formatFigure(row.figures, measure),
    faint: (row) => size(row) === 0,
    share: bars && ((row) => size(row) / largest),
    total: formatFigure(total, measure),
  };
}
