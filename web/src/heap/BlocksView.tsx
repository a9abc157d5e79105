import { useState } from "preact/hooks";
import { BlockOrder, type BlockRow } from "../generated/heapline/v1/view_pb";
import { abridge, formatBytes, formatDuration, formatInteger, formatTime, plural } from "../lib/format";
import type { Plain } from "../net/messages";
import { useCommands } from "../state/commands";
import { GROUPS, heapScope, survivorScope } from "../state/filters";
import { useQuery } from "../state/query";
import type { Run } from "../state/runs";
import { selection, selectionPatch } from "../state/time";
import { choiceParam, linkTo, navigate, perRun, textParam } from "../state/url";
import type { View } from "../state/view";
import { Button, Segmented } from "../ui/controls";
import { Empty } from "../ui/notices";
import { Split } from "../ui/Split";
import { type Column, Table } from "../ui/Table";
import { RowDetails, useRow } from "./Details";
import { Filters, LiveAtPicker, PoolPicker } from "./Filters";
import { CoverageNotes, describeCoverage, NothingFound } from "./notes";
import { allBlocks } from "./state";

type Block = Plain<BlockRow>;

const PAGE = 200;
/** The orders, each by the column that sorts that way. */
const ORDERS = {
  size: BlockOrder.LARGEST,
  age: BlockOrder.OLDEST,
  born: BlockOrder.NEWEST,
  address: BlockOrder.ADDRESS,
};

const BIRTHS = [
  { value: false, label: "Born in the range" },
  { value: true, label: "Live at its end" },
];

const order = choiceParam("blocks.sort", ["size", "age", "born", "address"]);
const address = perRun(textParam("blocks.address"));

const birthPatch = (bornNs: number) => selectionPatch({ start: Math.max(bornNs - 1e3, 0), end: bornNs });

const COLUMNS: Column<Block>[] = [
  { id: "address", label: "Address", width: 136, sortable: true, cell: (block) => <code>{block.address}</code> },
  {
    id: "site",
    label: "Allocated by",
    cell: (block) => <span class="name clip">{abridge(block.label, 160)}</span>,
  },
  { id: "size", label: "Size", width: 120, sortable: true, cell: (block) => `${formatInteger(block.size)} B` },
  {
    id: "born",
    label: "Born",
    title: "The end of the snapshot that the block was born in. Click one, or press Enter, to select that snapshot.",
    width: 110,
    sortable: true,
    cell: ({ bornNs }) => (
      <a tabIndex={-1} href={linkTo(birthPatch(bornNs))}>
        {formatTime(bornNs, 1e6)}
      </a>
    ),
  },
  { id: "age", label: "Age", width: 110, sortable: true, cell: (block) => formatDuration(block.ageNs) },
];

function BlocksPanel({ run }: { run: Run }) {
  const scope = allBlocks.value ? { ...heapScope.value, fromNs: undefined } : survivorScope.value;
  const asked = JSON.stringify([scope, order.value, address.value]);
  const [paging, setPaging] = useState({ asked, offset: 0 });
  const offset = paging.asked === asked ? paging.offset : 0;
  const { answer, question, error } = useQuery(
    "blocks",
    { order: ORDERS[order.value], offset, limit: PAGE, address: address.value.trim() },
    { scope, intervalMs: 500 },
  );
  const [selected, setSelected] = useState<Block>();
  const site = useRow(GROUPS[0], selected && String(selected.site), heapScope.value);
  useCommands("Blocks", [
    { keys: ["escape"], label: "Close the details", run: () => selected !== undefined && setSelected(undefined) },
  ]);
  const count = answer?.count ?? 0;

  let list = (
    <Table<Block>
      label="Live blocks"
      columns={COLUMNS}
      rows={answer?.blocks ?? []}
      rowKey={(block) => block.address}
      question={question}
      sort={{ column: order.value, ascending: order.value === "address" }}
      onSort={(column) => order.set(column as keyof typeof ORDERS)}
      selected={selected?.address}
      onSelect={(block) => setSelected(block)}
      onOpen={(block) => navigate(birthPatch(block.bornNs))}
    />
  );
  if (answer?.count === 0)
    list = <NothingFound title={address.value ? "No live block holds this address" : "No live blocks"} />;
  if (error) list = <Empty title="This cannot be answered">{error}</Empty>;
  return (
    <>
      <div class="toolbar">
        <PoolPicker run={run} />
        <label class="search address">
          <input
            type="search"
            aria-label="Find an address"
            placeholder="Find an address: 0x…"
            spellcheck={false}
            value={address.value}
            onInput={(event) => address.set(event.currentTarget.value, "replace")}
          />
        </label>
        {selection.value && (
          <Segmented label="Which blocks" value={allBlocks.value} options={BIRTHS} onChange={allBlocks.set} />
        )}
        {!allBlocks.value && <LiveAtPicker />}
        {answer && (
          <span class="muted small number" data-testid="block-count">
            {plural(count, "live block")}, {formatBytes(answer.bytes)}
            {answer.coverage && answer.coverage.fromNs > 0 && `, born ${describeCoverage(answer.coverage)}`}
          </span>
        )}
        {(count > PAGE || offset > 0) && (
          <span class="pager muted small number">
            <Button
              icon="left"
              title="Previous page"
              disabled={offset === 0}
              onClick={() => setPaging({ asked, offset: offset - PAGE })}
            />
            {formatInteger(offset + 1)}–{formatInteger(Math.min(offset + PAGE, count))}
            <Button
              icon="right"
              title="Next page"
              disabled={offset + PAGE >= count}
              onClick={() => setPaging({ asked, offset: offset + PAGE })}
            />
          </span>
        )}
        <Filters />
      </div>
      <CoverageNotes coverage={answer?.coverage} />
      <Split
        direction="row"
        share={0.69}
        first={list}
        second={selected && <RowDetails {...site} group={GROUPS[0]} onClose={() => setSelected(undefined)} />}
      />
    </>
  );
}

export const blocksView: View = {
  id: "blocks",
  title: "Blocks",
  available: (run) => run.overview.hasBlocks,
  Panel: BlocksPanel,
};
