import { CoverageNotes } from "../heap/notes";
import { HolderDetails } from "../holders/HolderDetails";
import { Totals } from "../holders/HoldersView";
import { type Holder, HolderTree, isLost } from "../holders/HolderTree";
import { scanMoment } from "../holders/ScanToolbar";
import { opened, selectedHolder } from "../holders/state";
import type { AnswerOf } from "../net/messages";
import { useCommands } from "../state/commands";
import type { View } from "../state/view";
import { Empty } from "../ui/notices";
import { Split } from "../ui/Split";
import { saved } from "./answers";

const OPEN_SHARE = 0.05;

const deselect = () => selectedHolder.set("", "replace");

/** What a server would give: the rows under large holders, and under those that the user has opened. */
function shownRows({ rows, heldBytes, unreachableBytes }: AnswerOf<"holders">): Holder[] {
  let closedDepth = Infinity;
  return rows.flatMap((row, index) => {
    if (row.depth > closedDepth) return [];
    const isLarge = row.retainedBytes >= OPEN_SHARE * (isLost(row) ? unreachableBytes : heldBytes);
    closedDepth = isLarge || opened.value?.includes(row.key) ? Infinity : row.depth;
    return (rows[index + 1]?.depth ?? 0) > row.depth ? row : { ...row, children: 0 };
  });
}

function SavedHolders() {
  const answer = saved("holders")[0]?.answer as AnswerOf<"holders">;
  const selected = answer.rows.find(({ key, rest }) => key === selectedHolder.value && !rest);
  useCommands("Holders", [{ keys: ["escape"], label: "Close the details", run: deselect }]);
  const { scan } = answer;
  return (
    <>
      <div class="toolbar muted">The largest holders in the scan {scan && scanMoment(scan)}</div>
      <Split
        direction="row"
        share={0.66}
        first={
          <>
            <CoverageNotes coverage={answer.coverage} />
            <Totals answer={answer} />
            {answer.rows.length > 0 ? (
              <HolderTree answer={{ ...answer, rows: shownRows(answer) }} question={String(opened.value)} />
            ) : (
              <Empty title="Nothing was live" />
            )}
          </>
        }
        second={selected && scan && <HolderDetails row={selected} scan={scan} onClose={deselect} />}
      />
    </>
  );
}

export const savedHoldersView: View = {
  id: "holders",
  title: "Holders",
  available: () => saved("holders").length > 0,
  Panel: SavedHolders,
};
