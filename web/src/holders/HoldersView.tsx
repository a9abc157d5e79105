import type { Holders } from "../generated/heapline/v1/view_pb";
import { CoverageNotes, NothingFound } from "../heap/notes";
import { abridge, formatBytes, plural, signed } from "../lib/format";
import type { Plain } from "../net/messages";
import { useCommands } from "../state/commands";
import { heapScope, isFiltered } from "../state/filters";
import { useQuery } from "../state/query";
import type { Run } from "../state/runs";
import { pausedAt } from "../state/time";
import type { View } from "../state/view";
import { Empty } from "../ui/notices";
import { Split } from "../ui/Split";
import { HolderDetails } from "./HolderDetails";
import { HolderTree } from "./HolderTree";
import { ScanButton, ScanToolbar, scanMoment, useScanner } from "./ScanToolbar";
import { baseScan, chosenScan, opened, selectedHolder } from "./state";
import "./holders.css";

/** Few enough that one busy holder leaves the next root in sight. */
const SIBLINGS = 8;
/** A scan never changes. Only its names may still arrive. */
const INTERVAL_MS = 1000;

export function Totals({ answer }: { answer: Plain<Holders> }) {
  const { base } = answer;
  const total = (label: string, meaning: string, bytes: number, blocks: number, gained: number | undefined) => (
    <div class={label === "Lost" && blocks > 0 ? "lost" : undefined}>
      <dt>{label}</dt>
      <dd>
        <b class="number">{formatBytes(bytes)}</b> in {plural(blocks, "block")}
        {base && !!gained && `, ${signed(formatBytes)(gained)} since scan ${base.number}`}
      </dd>
      <dd class="muted">{meaning}</dd>
    </div>
  );
  return (
    <dl class="holder-totals">
      {total(
        "Lost",
        "No pointer leads there, so it can never be freed.",
        answer.unreachableBytes,
        answer.unreachableBlocks,
        answer.unreachableGainedBytes,
      )}
      {total(
        "Held",
        "In use, or a leak if it keeps growing from scan to scan.",
        answer.heldBytes,
        answer.heldBlocks,
        answer.heldGainedBytes,
      )}
    </dl>
  );
}

function HoldersPanel({ run }: { run: Run }) {
  const scanner = useScanner(run);
  const scans = useQuery("scans", {}, { intervalMs: 100 }).answer?.scans;
  const shown =
    scans?.find(({ number }) => number === chosenScan.value) ??
    scans?.findLast(({ timeNs }) => timeNs <= (pausedAt.value ?? Infinity)) ??
    scans?.[0];
  const base = scans?.find(
    ({ number, refusal }) => number === baseScan.value && number < (shown?.number ?? 0) && !refusal,
  );
  const query = {
    scan: shown?.number,
    base: base?.number,
    limit: SIBLINGS,
    open: [...(opened.value ?? [])],
    stacks: true,
  };
  const { answer, question, error } = useQuery("holders", shown && !shown.refusal ? query : undefined, {
    // With an end, the server seldom works the answer out again.
    scope: { ...heapScope.value, fromNs: undefined, toNs: shown?.timeNs },
    intervalMs: INTERVAL_MS,
  });
  const selected = answer?.rows.find(({ key, rest }) => key === selectedHolder.value && !rest);
  const deselect = () => selectedHolder.set("", "replace");
  useCommands("Holders", [
    { keys: ["escape"], label: "Close the details", run: () => selected !== undefined && deselect() },
  ]);

  if (!scans) return null;
  if (!shown) {
    return (
      <Empty title="Who holds the memory?">
        <p>
          A scan follows every pointer in the program. It finds the blocks that are lost, and the variables that hold
          the rest. The program pauses for a moment, and no content of its memory is stored.
        </p>
        {scanner && <ScanButton {...scanner} />}
      </Empty>
    );
  }
  let body = answer && <HolderTree answer={answer} question={question} />;
  if (answer?.rows.length === 0) {
    const title = answer.base ? `Nothing has changed since scan ${answer.base.number}` : "Nothing was live";
    body = isFiltered.value && !answer.base ? <NothingFound title={title} /> : <Empty title={title} />;
  }
  if (error) body = <Empty title="This cannot be answered">{error}</Empty>;
  if (shown.refusal) {
    body = <Empty title={`No scan ${scanMoment(shown)}`}>{abridge(shown.refusal, 2000)}</Empty>;
  }
  return (
    <>
      <ScanToolbar run={run} scanner={scanner} scans={scans} shown={shown} base={base} />
      <Split
        direction="row"
        share={0.66}
        first={
          <>
            <CoverageNotes coverage={answer?.coverage} />
            {answer && <Totals answer={answer} />}
            {body}
          </>
        }
        second={selected && <HolderDetails row={selected} scan={shown} onClose={deselect} />}
      />
    </>
  );
}

export const holdersView: View = {
  id: "holders",
  title: "Holders",
  available: ({ live, overview }) => overview.scan !== undefined || (live && overview.capture?.canScan === true),
  Panel: HoldersPanel,
};
