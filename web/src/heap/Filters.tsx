import { abridge, formatTime } from "../lib/format";
import { keyOf } from "../lib/names";
import { choosePool, GROUPS, type Group, liveAt, onlyRow, pickingLiveAt, pool, search } from "../state/filters";
import { useQuery } from "../state/query";
import type { Run } from "../state/runs";
import { selection } from "../state/time";
import { Button, SearchBox, Segmented, Select } from "../ui/controls";

export function PoolPicker({ run }: { run: Run }) {
  const options = run.overview.pools.map(({ name }) => ({ value: name, label: abridge(name, 60) || "Heap" }));
  return options.length > 1 ? (
    <Select label="Pool" value={pool.value?.name ?? ""} options={options} onChange={choosePool} />
  ) : null;
}

function Chip({ group, value }: { group: Group; value: string }) {
  const isCode = group.id === "site" || group.id === "function";
  const scope = { pool: pool.value?.name, ...onlyRow(group, value) };
  const { answer } = useQuery("sites", isCode ? { limit: 1 } : undefined, { scope, intervalMs: 2000 });
  const blamed = answer?.rows[0]?.blamed;
  return (
    <span class="chip" title={abridge(blamed ? keyOf(blamed) : value)}>
      <span class="muted">{group.label}</span>
      <span class="clip">{abridge(blamed?.shortName ?? value, 80) || "none"}</span>
      <Button icon="close" title={`Remove the ${group.id} filter`} onClick={() => group.only.set(undefined)} />
    </span>
  );
}

/** The active filters and the search field, for the end of a toolbar. */
export function Filters({ onStep }: { onStep?(direction: 1 | -1): void }) {
  return (
    <>
      {GROUPS.map(
        (group) => group.only.value !== undefined && <Chip key={group.id} group={group} value={group.only.value} />,
      )}
      <SearchBox
        label="Search stacks"
        value={search.value}
        onInput={(text) => search.set(text, "replace")}
        onStep={onStep}
      />
    </>
  );
}

/** Chooses the third moment of "born between A and B, still live at C". */
export function LiveAtPicker() {
  const range = selection.value;
  if (!range) return null;
  const at = liveAt.value;
  const marked = at !== undefined && at > range.end;
  const chosen = pickingLiveAt.value || marked ? "moment" : at === undefined ? "latest" : "end";
  const options = [
    { value: "end", label: "Range's end" },
    { value: "latest", label: "Latest" },
    { value: "moment", label: pickingLiveAt.value ? "Pick on the chart…" : marked ? formatTime(at) : "Pick…" },
  ];
  const choose = (choice: string) => {
    pickingLiveAt.value = choice === "moment";
    if (choice !== "moment") liveAt.set(choice === "end" ? 0 : undefined);
  };
  return (
    <>
      <span class="muted small">Live at</span>
      <Segmented label="Still live at" value={chosen} options={options} onChange={choose} />
    </>
  );
}
