import { TreeClock } from "../generated/heapline/v1/time_view_pb";
import type { Run } from "../state/runs";
import type { View } from "../state/view";
import { Button, SearchBox, Segmented } from "../ui/controls";
import { CallTree } from "./cpu/CallTree";
import { TreeControls } from "./cpu/TreeControls";
import { LockTable } from "./waits/LockTable";
import { WaitNotes } from "./waits/parts";
import { page, search, withIdle, withoutCpu } from "./waits/state";
import { KindPicker, WaitTable } from "./waits/WaitTable";
import "./time.css";

const PAGES = [
  { value: "wall", label: "Wall clock", title: "All of the threads' time, running or waiting, by stack" },
  { value: "waits", label: "Waits", title: "Where threads waited, and who ended each wait" },
  { value: "locks", label: "Locks", title: "The locks that threads waited for, and who held them" },
] as const;

function Waits({ run }: { run: Run }) {
  return (
    <div class="fill timeline">
      <div class="toolbar">
        <Segmented label="Page" value={page.value} options={PAGES} onChange={page.set} />
        {page.value === "waits" && <KindPicker />}
        {page.value === "wall" ? (
          <>
            <Button
              title="Leave out the time on the CPU"
              pressed={withoutCpu.value}
              onClick={() => withoutCpu.set(!withoutCpu.value)}
            >
              Only waits
            </Button>
            <Button
              title="Show the time that threads waited for work, in their outermost loops or in a library's pool"
              pressed={withIdle.value}
              onClick={() => withIdle.set(!withIdle.value)}
            >
              Idle
            </Button>
            <TreeControls />
          </>
        ) : (
          <SearchBox
            label="Find functions and threads"
            value={search.value}
            onInput={(text) => search.set(text, "replace")}
          />
        )}
      </div>
      {page.value === "wall" && <WaitNotes run={run} />}
      {page.value === "wall" && (
        <CallTree run={run} clock={withoutCpu.value ? TreeClock.WAIT : TreeClock.WALL} withoutIdle={!withIdle.value} />
      )}
      {page.value === "waits" && <WaitTable run={run} />}
      {page.value === "locks" && <LockTable run={run} />}
    </div>
  );
}

export const waitsView: View = {
  id: "waits",
  title: "Waits",
  available: ({ overview: { capture } }) => Boolean(capture?.waits),
  Panel: Waits,
};
