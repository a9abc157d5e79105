// What an answer about the heap covers, and why it may be empty.

import type { ComponentChildren } from "preact";
import type { Coverage } from "../generated/heapline/v1/view_pb";
import { abridge, formatDuration, formatTime } from "../lib/format";
import type { Plain } from "../net/messages";
import { GROUPS, isFiltered, NO_FILTERS, pool, search } from "../state/filters";
import { currentRun } from "../state/runs";
import { scope, select, selection } from "../state/time";
import { navigate } from "../state/url";
import { Button } from "../ui/controls";
import { Empty, Notice } from "../ui/notices";

/** The cuts that an answer is really for, in words. */
export function describeCoverage({ fromNs, toNs }: Plain<Coverage>): string {
  const resolution = Math.min(Math.max((toNs - fromNs) / 20, 1e6), 1e8);
  if (fromNs === 0 && !scope.value) return "in the whole run";
  if (fromNs === 0) return `in the first ${formatDuration(toNs)}`;
  return `from ${formatTime(fromNs, resolution)} to ${formatTime(toNs, resolution)}`;
}

export function CoverageNotes({ coverage }: { coverage?: Plain<Coverage> }) {
  return coverage?.notes.length ? <Notice>{coverage.notes.join(" ")}</Notice> : null;
}

/** Says whether the program, the filters or the range is why there is nothing to list. */
export function NothingFound({ title, children }: { title: string; children?: ComponentChildren }) {
  if (pool.value?.allocations === 0 && !pool.value.name) {
    if (currentRun.value?.overview.blindSpots.length) {
      return <Empty title="No allocation was seen">The note at the top says why.</Empty>;
    }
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
