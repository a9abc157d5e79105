import { RootKind } from "../generated/heapline/v1/scan_pb";
import type { Holder as HolderMessage, Holders } from "../generated/heapline/v1/view_pb";
import { place } from "../heap/SiteName";
import { abridge, formatBytes, formatCount, plural, signed } from "../lib/format";
import type { Plain } from "../net/messages";
import { isSaved } from "../state/runs";
import { navigate } from "../state/url";
import { FunctionName } from "../ui/FunctionName";
import { Icon } from "../ui/Icon";
import { type Column, Table } from "../ui/Table";
import { closed, opened, selectedHolder } from "./state";

export type Holder = Plain<HolderMessage>;

export const isLost = ({ root }: Holder) => root === RootKind.LOST || root === RootKind.LOST_CYCLE;

export function holderTitle(row: Holder): string {
  if (row.depth > 0 || !isLost(row)) return abridge(row.label, 160);
  return row.root === RootKind.LOST ? "Lost" : "Lost in cycles";
}

function Name({ row }: { row: Holder }) {
  const blamed = row.site?.blamed;
  if (row.rest && isSaved()) return <span class="clip muted">{row.label}</span>;
  if (row.rest) {
    return (
      <button
        type="button"
        class="clip muted"
        tabIndex={-1}
        title="Show more of them (Enter)"
        onClick={() => setExpanded([row.key], true)}
      >
        {row.label}…
      </button>
    );
  }
  if (row.depth === 0 && isLost(row)) {
    return (
      <>
        <strong class="lost">
          <Icon name="warning" />
          {holderTitle(row)}
        </strong>
        <span class="place clip">
          {row.root === RootKind.LOST
            ? "nothing points to these"
            : "they point to one another, and no root leads to them"}
        </span>
      </>
    );
  }
  if (row.depth === 0 || !blamed) {
    return (
      <>
        <strong class="clip">{holderTitle(row)}</strong>
        <span class="place clip">{blamed ? place(blamed) : abridge(row.file, 80)}</span>
      </>
    );
  }
  const verb = row.depth === 1 && isLost(row) ? "" : row.shared ? "reaches " : "holds ";
  return (
    <>
      <span class="muted">{row.blocks ? `${verb}${plural(row.blocks, "block")} from` : "nothing any more from"}</span>
      <FunctionName of={blamed} />
      {row.depth === 1 && row.root === RootKind.LOST_CYCLE && <span class="badge lost">on a cycle</span>}
      {row.shared && (
        <span class="badge" title="Other roots reach these blocks too, so this one alone does not retain them">
          shared
        </span>
      )}
      <span class="place clip">{place(blamed)}</span>
    </>
  );
}

function columns(answer: Plain<Holders>): Column<Holder>[] {
  const total = answer.unreachableBytes + answer.heldBytes;
  const largestGain = Math.max(1, ...answer.rows.map(({ gainedBytes = 0 }) => Math.abs(gainedBytes)));
  const gains: Column<Holder>[] = [
    {
      id: "gained",
      label: "Gained",
      title: "What it retains now, minus what it retained in the earlier scan",
      width: 112,
      cell: ({ gainedBytes = 0 }) => signed(formatBytes)(gainedBytes),
      faint: ({ gainedBytes }) => !gainedBytes,
      share: ({ gainedBytes = 0 }) => Math.abs(gainedBytes) / largestGain,
    },
    {
      id: "gained blocks",
      label: "Blocks ±",
      width: 80,
      spare: true,
      cell: ({ gainedBlocks = 0 }) => signed(formatCount)(gainedBlocks),
      faint: ({ gainedBlocks }) => !gainedBlocks,
    },
  ];
  return [
    { id: "holder", label: "Holder", cell: (row) => <Name row={row} /> },
    ...(answer.base ? gains : []),
    {
      id: "retains",
      label: "Retains",
      title: "Its own bytes, and all that would be unreachable without it",
      width: 112,
      cell: (row) => formatBytes(row.retainedBytes),
      share: answer.base ? undefined : (row) => row.retainedBytes / (total || 1),
    },
    { id: "blocks", label: "Blocks", width: 80, spare: true, cell: (row) => formatCount(row.retainedBlocks) },
  ];
}

function setExpanded(keys: readonly string[], open: boolean) {
  const edit = (list: readonly string[] = [], add: boolean) => {
    const next = [...list.filter((key) => !keys.includes(key)), ...(add ? keys : [])];
    return next.length ? next : undefined;
  };
  navigate({ ...opened.patch(edit(opened.value, open)), ...closed.patch(edit(closed.value, !open)) }, "replace");
}

export function HolderTree({ answer, question }: { answer: Plain<Holders>; question: string }) {
  const all = answer.rows;
  const isClosed = ({ key }: Holder) => closed.value?.includes(key) === true;
  const open = new Set(all.filter((row, index) => (all[index + 1]?.depth ?? 0) > row.depth && !isClosed(row)));
  let hiddenBelow = Infinity;
  const rows = all.filter((row) => {
    if (row.depth > hiddenBelow) return false;
    hiddenBelow = open.has(row) ? Infinity : row.depth;
    return true;
  });
  const withDescendants = (row: Holder) => {
    const first = all.indexOf(row);
    const after = all.findIndex(({ depth }, index) => index > first && depth <= row.depth);
    return all.slice(first, after < 0 ? undefined : after).filter(({ children }) => children > 0);
  };
  return (
    <Table<Holder>
      label="Holders"
      columns={columns(answer)}
      rows={rows}
      rowKey={(row) => row.key}
      question={`${question} ${closed.value}`}
      selected={selectedHolder.value}
      onSelect={(row) => selectedHolder.set(row.key, "replace")}
      onOpen={(row) => row.rest + row.children > 0 && setExpanded([row.key], !open.has(row))}
      tree={{
        depth: (row) => row.depth,
        expanded: (row) => (row.children > 0 ? open.has(row) : undefined),
        setExpanded(row, expanded, descendants) {
          if (row.children === 0) return;
          setExpanded(
            (descendants ? withDescendants(row) : [row]).map(({ key }) => key),
            expanded,
          );
        },
      }}
    />
  );
}
