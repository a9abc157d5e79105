import type { ComponentChildren } from "preact";
import type { Coverage } from "../generated/heapline/v1/view_pb";
import { abridge, formatDuration, formatTime } from "../lib/format";
import { shortName } from "../lib/names";
import type { Plain } from "../net/messages";
import {
  choosePool,
  GROUPS,
  type Group,
  isFiltered,
  liveAt,
  NO_FILTERS,
  pickingLiveAt,
  pool,
  search,
} from "../state/filters";
import { useQuery } from "../state/query";
import type { Run } from "../state/runs";
import { select, selection } from "../state/time";
import { navigate } from "../state/url";
import { Button, Empty, Notice, SearchBox, Segmented, Select } from "../ui/controls";

export function PoolPicker({ run }: { run: Run }) {
  const options = run.overview.pools.map(({ name }) => ({ value: name, label: abridge(name, 60) || "Heap" }));
  return options.length > 1 ? (
    <Select label="Pool" value={pool.value?.name ?? ""} options={options} onChange={choosePool} />
  ) : null;
}

function Chip({ group, value }: { group: Group; value: string }) {
  const { answer: stack } = useQuery("stack", group.id === "site" ? { site: Number(value) } : undefined);
  const name = stack?.frames[stack.blamed]?.function ?? (group.id === "function" ? value : undefined);
  return (
    <span class="chip" title={abridge(name ?? value)}>
      <span class="muted">{group.label}</span>
      <span class="clip">{name ? shortName(name) : abridge(value, 80) || "none"}</span>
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
    { value: "moment", label: pickingLiveAt.value ? "Click the chart…" : marked ? formatTime(at) : "Pick…" },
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

/** The cuts that an answer is really for, in words. */
export function describeCoverage({ fromNs, toNs }: Plain<Coverage>): string {
  const resolution = Math.min(Math.max((toNs - fromNs) / 20, 1e6), 1e8);
  if (fromNs === 0) return `in the first ${formatDuration(toNs)}`;
  return `from ${formatTime(fromNs, resolution)} to ${formatTime(toNs, resolution)}`;
}

export function CoverageNotes({ coverage }: { coverage?: Plain<Coverage> }) {
  return coverage?.notes.length ? <Notice>{coverage.notes.join(" ")}</Notice> : null;
}

/** Says whether the program, the filters or the range is why there is nothing to list. */
export function NothingFound({ title, children }: { title: string; children?: ComponentChildren }) {
  if (pool.value?.allocations === 0 && !pool.value.name) {
    return (
      <Empty title="No allocations yet">
        <p>The program is connected, but its allocations reach Heapline only through this allocator:</p>
        <div class="snippet">
          <pre>{"#[global_allocator]\nstatic ALLOC: heapline::Allocator = heapline::Allocator::system();"}</pre>
        </div>
      </Empty>
    );
  }
  if (isFiltered.value) {
    const active = GROUPS.filter(({ only }) => only.value !== undefined).map(({ id }) => `the ${id} filter`);
    return (
      <Empty title="Nothing matches">
        <p>
          Nothing here is left by{" "}
          {[search.value && `“${abridge(search.value, 80)}”`, ...active].filter(Boolean).join(" and ")}.
        </p>
        <Button onClick={() => navigate(NO_FILTERS)}>Clear filters</Button>
      </Empty>
    );
  }
  return (
    <Empty title={selection.value ? `${title} in this range` : title}>
      {children}
      {selection.value && <Button onClick={() => select(undefined)}>Use the whole run</Button>}
    </Empty>
  );
}
