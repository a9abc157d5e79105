import type { Run } from "../state/runs";
import type { View } from "../state/view";
import { Locks } from "../time/waits/LockTable";
import { saved } from "./answers";

const savedLocks = () => saved("waits").find(({ answer }) => answer.locks.length > 0)?.answer;

function SavedLocks({ run }: { run: Run }) {
  const answer = savedLocks();
  return (
    <div class="fill timeline">{answer && <Locks run={run} answer={answer} question="" hasTimeline={false} />}</div>
  );
}

export const savedLocksView: View = {
  id: "locks",
  title: "Locks",
  available: () => savedLocks() !== undefined,
  Panel: SavedLocks,
};
