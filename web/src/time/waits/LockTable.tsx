import { useState } from "preact/hooks";
import { ABSENT, plural } from "../../lib/format";
import { useQuery } from "../../state/query";
import type { Run } from "../../state/runs";
import { Empty } from "../../ui/notices";
import { Pane } from "../../ui/Pane";
import { Split } from "../../ui/Split";
import { Table } from "../../ui/Table";
import { type SortedColumn, useSorted } from "../../ui/use-sorted";
import { askedScope } from "../state";
import { figureColumns, goToLongest, MOST_ROWS, nameOf, partyCell, Side, WaitNotes, type Waits } from "./parts";
import { search } from "./state";

type Lock = Waits["locks"][number];

const keyOf = ({ address, waiters: [first] }: Lock) => `${address} ${first?.place?.function}:${first?.place?.line}`;

const titleOf = ({ address, locks }: Lock) => (locks > 1 ? plural(locks, "lock") : address || ABSENT);

/** The locks that threads waited for, and who held them. */
export function LockTable({ run }: { run: Run }) {
  const scope = { ...askedScope.value, search: search.value };
  const { answer, question, error } = useQuery("waits", { limit: MOST_ROWS, stacks: true }, { scope, intervalMs: 400 });
  if (error) return <Empty title="No locks">{error}</Empty>;
  return answer ? <Locks run={run} answer={answer} question={question} hasTimeline /> : null;
}

interface LocksProps {
  run: Run;
  answer: Waits;
  question: string;
  /** An exported page has none to go to. */
  hasTimeline: boolean;
}

export function Locks({ run, answer, question, hasTimeline }: LocksProps) {
  const [selected, setSelected] = useState<string>();
  const { locks, lockCount } = answer;
  const columns: SortedColumn<Lock>[] = [
    {
      id: "waiter",
      label: "Wanted by",
      by: (lock) => nameOf(lock.waiters[0]?.place),
      cell: (lock) => partyCell(lock.waiters),
    },
    {
      id: "holder",
      label: "Held by",
      by: (lock) => nameOf(lock.enders[0]?.place),
      cell: (lock) => partyCell(lock.enders),
    },
    ...figureColumns<Lock>(
      locks.reduce((sum, lock) => sum + (lock.figures?.waitNs ?? 0), 0),
      hasTimeline,
    ),
    {
      id: "lock",
      label: "Lock",
      title: "Locks that are taken in one place share a row",
      width: 130,
      by: titleOf,
      cell: titleOf,
    },
  ];
  const sorted = useSorted(columns, locks, "waitNs", question);
  const open = locks.find((lock) => keyOf(lock) === selected);
  const table = (
    <Table
      label="Contended locks"
      {...sorted}
      rowKey={keyOf}
      selected={selected}
      onSelect={(lock) => setSelected(keyOf(lock))}
      onOpen={(lock) => hasTimeline && goToLongest(lock.figures)}
      footer={lockCount > locks.length && `The longest ${locks.length} of ${plural(lockCount, "row")}`}
    />
  );
  const details = open && (
    <Pane
      title={open.locks === 1 ? `The lock at ${open.address}` : open.locks ? titleOf(open) : "A lock"}
      onClose={() => setSelected(undefined)}
    >
      {open.enders.map((party, index) => (
        <Side key={`held ${index}`} title="Held by" party={party} />
      ))}
      {open.waiters.map((party, index) => (
        <Side key={`wanted ${index}`} title="Wanted by" party={party} />
      ))}
    </Pane>
  );
  return (
    <>
      <WaitNotes run={run} waits={answer} />
      {locks.length === 0 ? (
        <Empty title={search.value ? "No lock matches the search" : "No thread waited for a lock in this range"} />
      ) : (
        <Split direction="row" share={0.7} first={table} second={details} />
      )}
    </>
  );
}
