// Which sites the heap views count. Every question is asked under the same filters.
import { computed, signal } from "@preact/signals";
import { Grouping } from "../generated/heapline/v1/view_pb";
import type { Scope } from "../net/messages";
import { currentRun } from "./runs";
import { extent, momentParam, scope } from "./time";
import { type Patch, param, perRun, textParam } from "./url";

export const search = textParam("q");

const poolParam = textParam("pool");

/** The pool that is shown: the chosen one if the run has it, or else its first. */
export const pool = computed(() => {
  const pools = currentRun.value?.overview.pools ?? [];
  return pools.find(({ name }) => name === poolParam.value) ?? pools[0];
});

export const choosePool = poolParam.set;

/** Empty text is a value too: it keeps the sites that have no tag, say. */
const only = (key: string) => param<string | undefined>(`only.${key}`, undefined, (text) => text);
const onlyId = (key: string) =>
  perRun(param<string | undefined>(`only.${key}`, undefined, (text) => (/^\d{1,9}$/.test(text) ? text : undefined)));

/** The ways to group sites. Each is also a filter, which takes a row's key. */
export const GROUPS = [
  { id: "site", label: "Site", grouping: Grouping.SITE, field: "site", only: onlyId("site") },
  { id: "stack", label: "Stack", grouping: Grouping.STACK, field: "stack", only: onlyId("stack") },
  { id: "function", label: "Function", grouping: Grouping.FUNCTION, field: "function", only: only("function") },
  { id: "crate", label: "Crate", grouping: Grouping.CRATE, field: "crateName", only: only("crate") },
  { id: "tag", label: "Tag", grouping: Grouping.TAG, field: "tag", only: only("tag") },
  { id: "thread", label: "Thread", grouping: Grouping.THREAD, field: "thread", only: only("thread") },
  { id: "type", label: "Type", grouping: Grouping.TYPE, field: "typeName", only: only("type") },
  { id: "zone", label: "Zone", grouping: Grouping.ZONE, field: "zone", only: only("zone") },
] as const;

export type Group = (typeof GROUPS)[number];

/** The fields of a scope that keep only the row `key` of `group`. */
export const onlyRow = ({ field }: Group, key: string): Scope => ({
  [field]: field === "site" || field === "stack" ? Number(key) >>> 0 : key,
});

export const isFiltered = computed(() => search.value !== "" || GROUPS.some(({ only }) => only.value !== undefined));

export const NO_FILTERS: Patch = Object.assign(search.patch(""), ...GROUPS.map(({ only }) => only.patch(undefined)));

/** When the blocks born in the range must still be live; without it, at the end of all that is shown. */
export const liveAt = momentParam("live-at");

/** The next click on the charts sets `liveAt`. */
export const pickingLiveAt = signal(false);

const poolName = computed(() => pool.value?.name);

/** The filters, the pool and the range, as the server takes them. */
export const heapScope = computed(
  (): Scope =>
    Object.assign(
      { fromNs: scope.value?.start || undefined, toNs: scope.value?.end, pool: poolName.value, search: search.value },
      ...GROUPS.map((group) => group.only.value !== undefined && onlyRow(group, group.only.value)),
    ),
);

/** `heapScope` for questions about the blocks that were born in the range and outlived it. */
export const survivorScope = computed((): Scope => {
  if (!scope.value) return heapScope.value;
  return { ...heapScope.value, liveAtNs: Math.max(liveAt.value ?? extent.value.end, scope.value.end) };
});
