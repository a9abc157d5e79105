import { RootKind } from "../generated/heapline/v1/scan_pb";
import { drillPatch } from "../heap/Details";
import { LineFigures } from "../heap/Source";
import { Stack } from "../heap/Stack";
import { abridge, formatBytes, formatCount, signed } from "../lib/format";
import { keyOf } from "../lib/names";
import { GROUPS, NO_FILTERS } from "../state/filters";
import { MEASURES, metricParam } from "../state/questions";
import { isSaved } from "../state/runs";
import { untilPatch } from "../state/time";
import { linkTo } from "../state/url";
import { Pane } from "../ui/Pane";
import { type Holder, holderTitle, isLost } from "./HolderTree";
import type { Scan } from "./ScanToolbar";

const BY_FUNCTION = GROUPS[2];

const EXPLANATIONS: Record<RootKind, string> = {
  [RootKind.LOST]: "The last pointer to these blocks is gone, so nothing can free them. Free them before that happens.",
  [RootKind.LOST_CYCLE]:
    "These blocks keep one another alive, so their reference counts never reach zero. Make one of the links weak.",
  [RootKind.GLOBAL]: "A static keeps what it points to for as long as the program runs, unless the program removes it.",
  [RootKind.THREAD_LOCAL]: "A thread-local keeps what it points to until its thread ends.",
  [RootKind.STACK]: "A local variable keeps what it points to until its function returns.",
  [RootKind.MAPPING]: "The pointer lies in mapped memory outside the heap, such as an arena or a coroutine's stack.",
  [RootKind.KERNEL]: "The kernel keeps the pointer for the program, as the user data of an epoll set.",
  [RootKind.OTHER]: "These blocks are reachable, but from a root that has no name.",
};

export function HolderDetails({ row, scan, onClose }: { row: Holder; scan: Scan; onClose(): void }) {
  const { site } = row;
  const isRoot = row.depth === 0;
  const only = !isRoot &&
    !isSaved() &&
    site?.blamed && { ...NO_FILTERS, ...drillPatch(BY_FUNCTION, keyOf(site.blamed)) };
  const measure = isLost(row) ? MEASURES.unreachableBytes : MEASURES.liveBytes;
  const toNs = scan.atExit ? undefined : scan.timeNs;
  const moment = untilPatch(toNs);
  const tiles = [
    ["Retains", formatBytes(row.retainedBytes)],
    ["In blocks", formatCount(row.retainedBlocks)],
    row.gainedBytes !== undefined
      ? ["Gained", signed(formatBytes)(row.gainedBytes)]
      : !isRoot && ["Itself", formatBytes(row.bytes)],
  ].filter((tile) => tile !== false);
  return (
    <Pane title={holderTitle(row)} fullName={isRoot ? row.symbol : site?.blamed?.function} onClose={onClose}>
      <p class="holder-sentence">{abridge(row.sentence, 1000)}.</p>
      <dl class="tiles">
        {tiles.map(([label, figure]) => (
          <div key={label}>
            <dt>{label}</dt>
            <dd class="number">{figure}</dd>
          </div>
        ))}
      </dl>
      {(isRoot || isLost(row)) && <p class="muted">{EXPLANATIONS[row.root]}</p>}
      {row.shared && <p class="muted">Other roots reach these blocks too, so they stay until all of them let go.</p>}
      {only && (
        <nav class="labels" aria-label="More about this row">
          <a href={linkTo({ ...only, ...metricParam.patch(measure.id), ...moment, view: undefined })}>Its sites</a>
          <a href={linkTo(only)}>All its holders</a>
        </nav>
      )}
      {site?.blamed && (
        <LineFigures.Provider value={{ measure, scope: { fromNs: undefined, toNs } }}>
          <Stack key={`${row.key} ${site.site}`} frames={site.stack} chosen={keyOf(site.blamed)} />
        </LineFigures.Provider>
      )}
    </Pane>
  );
}
