// biome-ignore-all lint/a11y/useSemanticElements: table elements cannot be laid out as a virtual list.
// biome-ignore-all lint/a11y/useFocusableInteractive: the grid holds the focus and names its active row.
// biome-ignore-all lint/a11y/useKeyWithClickEvents: the grid handles the keys for all its rows.
import type { ComponentChildren } from "preact";
import { useId, useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { holdOrder, type Slot } from "../lib/hold-order";
import { clamp } from "../lib/range";
import { Icon } from "./Icon";

const ROW_HEIGHT = 26;
/** No digit is wider, even in a total's bold type. */
const DIGIT_WIDTH = 7.5;
const CELL_PADDING = 12;
/** What a column without a width should have before spare ones are shown. */
const NAME_WIDTH = 300;

export interface Column<Row> {
  id: string;
  label: string;
  title?: string;
  /** Pixels. A column with a width holds figures, aligns right and grows to fit them; the others share the rest. */
  width?: number;
  sortable?: boolean;
  /** It is left out where the table is narrow, unless it is the sorted one. */
  spare?: boolean;
  cell(row: Row): ComponentChildren;
  /** Plays down a cell, such as a zero. */
  faint?(row: Row): boolean;
  /** From 0 to 1: draws a bar behind the cell. */
  share?(row: Row): number;
  /** Its cell in the totals row. */
  total?: ComponentChildren;
}

export interface Tree<Row> {
  depth(row: Row): number;
  /** `undefined` for a leaf. */
  expanded(row: Row): boolean | undefined;
  setExpanded(row: Row, expanded: boolean, descendants: boolean): void;
}

interface Props<Row> {
  label: string;
  columns: readonly Column<Row>[];
  /** In display order; for a tree, only the rows whose ancestors are expanded. */
  rows: readonly Row[];
  rowKey(row: Row): string;
  /** Names what `rows` answers. Rows keep their places under the pointer or the arrow keys until it changes. */
  question: string;
  sort?: { column: string; ascending?: boolean };
  onSort?(column: string): void;
  selected?: string;
  /** Without it, the table keeps its own selection. */
  onSelect?(row: Row, clicked: boolean): void;
  /** Enter or a double click. */
  onOpen?(row: Row): void;
  tree?: Tree<Row>;
  footer?: ComponentChildren;
}

/** The columns without as many spare ones, from the right, as it takes to fit into `room` pixels. */
function fitting<Row>({ columns, sort }: Props<Row>, room: number): readonly Column<Row>[] {
  let excess = columns.reduce((sum, { width }) => sum + (width ?? NAME_WIDTH), CELL_PADDING) - room;
  const kept = columns.toReversed().filter(({ id, spare, width = 0 }) => {
    if (excess <= 0 || !spare || id === sort?.column) return true;
    excess -= width;
    return false;
  });
  return kept.reverse();
}

/** A table or tree that renders only the rows in sight. */
export function Table<Row>(props: Props<Row>) {
  const { rows, rowKey, question, sort, tree } = props;
  const [own, setOwn] = useState<string>();
  const selected = props.onSelect ? props.selected : own;
  const select = props.onSelect ?? ((row: Row) => setOwn(rowKey(row)));
  const id = useId();
  const scroller = useRef<HTMLDivElement>(null);
  const [sight, setSight] = useState({ top: 0, height: 0, width: Infinity });
  const columns = fitting(props, sight.width);
  const [pointing, setPointing] = useState(false);
  const [walking, setWalking] = useState(false);
  const shown = useRef<{ question?: string; slots: Slot<Row>[] }>({ slots: [] });

  const slots = useMemo(() => {
    const next = rows.map((row) => ({ key: rowKey(row), row }));
    const hold = (pointing || walking) && shown.current.question === question;
    shown.current = { question, slots: hold ? holdOrder(shown.current.slots, next, !tree) : next };
    return shown.current.slots;
  }, [rows, question, pointing, walking]);
  const active = slots.findIndex((slot) => slot.key === selected);
  const hasTotals = columns.some((column) => column.total !== undefined);
  const headHeight = ROW_HEIGHT * (hasTotals ? 2 : 1);

  const measure = () => {
    const box = scroller.current;
    if (box) setSight({ top: box.scrollTop, height: box.clientHeight, width: box.offsetWidth });
  };
  useLayoutEffect(() => {
    const observer = new ResizeObserver(measure);
    if (scroller.current) observer.observe(scroller.current);
    return () => observer.disconnect();
  }, []);
  useLayoutEffect(() => {
    const box = scroller.current;
    if (!box || active < 0) return;
    const top = active * ROW_HEIGHT;
    box.scrollTop = clamp(box.scrollTop, top + ROW_HEIGHT + headHeight - box.clientHeight, top);
  }, [selected]);

  const expand = (row: Row, expanded: boolean, descendants = false) => {
    shown.current.question = undefined;
    tree?.setExpanded(row, expanded, descendants);
  };

  const onKeyDown = (event: KeyboardEvent) => {
    if (event.target !== event.currentTarget) return;
    const row = slots[active]?.row;
    const page = Math.floor((sight.height - headHeight) / ROW_HEIGHT);
    const steps = { ArrowDown: 1, ArrowUp: -1, PageDown: page, PageUp: -page, Home: -Infinity, End: Infinity };
    const go = (index: number) => {
      setWalking(true);
      const slot = slots[clamp(index, 0, slots.length - 1)];
      if (slot) select(slot.row, false);
    };
    if (event.key in steps) go(active + steps[event.key as keyof typeof steps]);
    else if (row === undefined) return;
    else if (event.key === "Enter") props.onOpen?.(row);
    else if (!tree) return;
    else if (event.key === "*") expand(row, true, true);
    else if (event.key === "ArrowRight" && tree.expanded(row) === false) expand(row, true);
    else if (event.key === "ArrowRight") go(active + 1);
    else if (event.key === "ArrowLeft" && tree.expanded(row)) expand(row, false);
    else if (event.key === "ArrowLeft") {
      go(slots.findLastIndex((slot, index) => index < active && tree.depth(slot.row) < tree.depth(row)));
    } else return;
    event.preventDefault();
  };

  const first = Math.max(Math.floor(sight.top / ROW_HEIGHT) - 4, 0);
  const inSight = slots.slice(first, first + Math.ceil(sight.height / ROW_HEIGHT) + 8);
  const widths = columns.map(({ width, cell, total }) => {
    if (!width) return undefined;
    const texts = [total, ...inSight.map(({ row }) => cell(row))].filter((text) => typeof text === "string");
    const digits = (text: string) => text.length - (text.match(/[ ,.]/g)?.length ?? 0) / 2;
    return Math.max(width, ...texts.map((text) => Math.ceil(digits(text) * DIGIT_WIDTH) + CELL_PADDING));
  });
  const cellClass = (column: Column<Row>) => (column.width ? "cell figure number" : "cell");
  return (
    <div
      ref={scroller}
      class="table"
      role="treegrid"
      tabIndex={0}
      data-panel
      aria-label={props.label}
      aria-rowcount={slots.length}
      aria-activedescendant={active < 0 ? undefined : `${id}-${active}`}
      style={{
        "--columns": widths.map((width) => (width ? `${width}px` : "minmax(0, 1fr)")).join(" "),
        "--least-width": `${widths.reduce<number>((sum, width) => sum + (width ?? 180), 0)}px`,
      }}
      onScroll={measure}
      onBlur={() => setWalking(false)}
      onKeyDown={onKeyDown}
    >
      <div class="table-head">
        <div class="table-row" role="row">
          {columns.map((column) => {
            const sorted = sort?.column === column.id;
            return (
              <div
                key={column.id}
                class={cellClass(column)}
                role="columnheader"
                title={column.title}
                aria-sort={sorted ? (sort.ascending ? "ascending" : "descending") : undefined}
              >
                {column.sortable ? (
                  <button type="button" onClick={() => props.onSort?.(column.id)}>
                    {sorted && <Icon name={sort.ascending ? "up" : "down"} />}
                    {column.label}
                  </button>
                ) : (
                  column.label
                )}
              </div>
            );
          })}
        </div>
        {hasTotals && (
          <div class="table-row totals" role="row">
            {columns.map((column) => (
              <div key={column.id} class={cellClass(column)} role="gridcell">
                {column.total}
              </div>
            ))}
          </div>
        )}
      </div>
      <div
        class="table-body"
        role="rowgroup"
        style={{ height: `${slots.length * ROW_HEIGHT}px`, paddingTop: `${first * ROW_HEIGHT}px` }}
        onPointerEnter={() => setPointing(true)}
        onPointerLeave={() => setPointing(false)}
      >
        {inSight.map(({ key, row, gone }, offset) => (
          <div
            key={key}
            id={`${id}-${first + offset}`}
            class={gone ? "table-row gone" : "table-row"}
            role="row"
            aria-rowindex={first + offset + 1}
            aria-selected={key === selected}
            aria-level={tree && tree.depth(row) + 1}
            aria-expanded={tree?.expanded(row)}
            onClick={() => select(row, true)}
            onDblClick={() => props.onOpen?.(row)}
          >
            {columns.map((column) => (
              <div key={column.id} class={cellClass(column) + (column.faint?.(row) ? " faint" : "")} role="gridcell">
                {tree && column === columns.find(({ width }) => !width) && (
                  <span
                    class="twisty"
                    aria-hidden="true"
                    style={{ marginLeft: `min(${tree.depth(row) * 12}px, 60%)` }}
                    onClick={(event) => expand(row, !tree.expanded(row), event.altKey)}
                  >
                    {tree.expanded(row) !== undefined && <Icon name={tree.expanded(row) ? "down" : "right"} />}
                  </span>
                )}
                {!gone && column.share && <i class="share" style={{ scale: `${clamp(column.share(row), 0, 1)} 1` }} />}
                {gone && column.width ? null : column.cell(row)}
              </div>
            ))}
          </div>
        ))}
      </div>
      {props.footer && <div class="table-foot">{props.footer}</div>}
    </div>
  );
}
