import { abridge, formatBytes, formatChange, formatCount, signed } from "../lib/format";
import { NAMELESS } from "../lib/names";
import { FunctionName } from "../ui/FunctionName";
import { Empty } from "../ui/notices";
import { type Column, Table } from "../ui/Table";
import {
  type Difference,
  functionsOf,
  meanBytes,
  type Place,
  type Site,
  type SiteChange,
  type Summary,
  versionName,
} from "./answers";
import { site, sort } from "./state";

const siteColumn: Column<Place> = {
  id: "site",
  label: "Site",
  cell: (place) => (
    <>
      <FunctionName of={functionsOf(place)[0] ?? NAMELESS} />
      <span class="place clip">{place.short_names.slice(1, 4).map((caller) => `‹ ${abridge(caller, 160)} `)}</span>
    </>
  ),
};

const selection = () => ({
  rowKey: (row: Place) => row.key,
  selected: site.value,
  onSelect: (row: Place) => site.set(row.key, "replace"),
});

function figure<Row>(id: string, label: string, value: (row: Row) => number, format = formatBytes): Column<Row> {
  return { id, label, width: 96, cell: (row) => format(value(row)), faint: (row) => value(row) === 0 };
}

export function SiteTable({ summary, question }: { summary: Summary; question: string }) {
  const columns: Column<Site>[] = [
    { ...siteColumn, total: "All sites" },
    {
      ...figure<Site>("live-bytes", "Live", (row) => row.live_bytes),
      title: "Summed over the processes",
      sortable: true,
      share: (row) => row.live_bytes / Math.max(summary.live_bytes, 1),
      total: formatBytes(summary.live_bytes),
    },
    { ...figure<Site>("largest", "Largest", (row) => row.max_live_bytes), title: "The most in any one process" },
    {
      ...figure<Site>("processes", "Processes", (row) => row.processes, formatCount),
      width: 80,
      total: formatCount(summary.processes),
    },
  ];
  const rates: Column<Site>[] = [
    { ...figure<Site>("allocations", "Allocs/s", (row) => row.allocations_per_second, formatCount), sortable: true },
    { ...figure<Site>("allocated-bytes", "Bytes/s", (row) => row.bytes_per_second), sortable: true },
    {
      ...figure<Site>("cpu-samples", "Samples/s", (row) => row.cpu_samples_per_second, formatCount),
      title: "CPU samples in this stack",
      sortable: true,
    },
  ];
  return (
    <Table
      label="Sites"
      // A process that has ended has no rates.
      columns={summary.running > 0 ? [...columns, ...rates] : columns}
      rows={summary.sites}
      question={question}
      sort={{ column: sort.value }}
      onSort={(column) => sort.set(column as typeof sort.value)}
      {...selection()}
    />
  );
}

export function ChangeTable({ difference, question }: { difference: Difference; question: string }) {
  const { base, version, sites } = difference;
  if (base.processes === 0) {
    return (
      <Empty title={`No process of ${abridge(versionName(base.version), 80)} to compare with`}>
        Choose a longer time, or all processes.
      </Empty>
    );
  }
  const [before, after] = [meanBytes(base), meanBytes(version)];
  const largest = Math.abs(sites[0]?.change_bytes ?? 1);
  const mean = (id: string, { version: name, running }: typeof base, value: (row: SiteChange) => number) => ({
    ...figure(id, abridge(versionName(name), 12), value),
    title: `Mean live bytes in a process of ${abridge(versionName(name))}${running ? "" : ", before it ended"}`,
  });
  const columns: Column<SiteChange>[] = [
    { ...siteColumn, total: "Live bytes in a process, all sites" },
    { ...mean("base", base, (row) => row.base_mean_bytes), total: formatBytes(before) },
    { ...mean("version", version, (row) => row.mean_bytes), total: formatBytes(after) },
    {
      id: "change",
      label: "Change",
      width: 110,
      cell: ({ change_bytes }) => (
        <span class={change_bytes > 0 ? "fleet-more" : "fleet-less"}>{signed(formatBytes)(change_bytes)}</span>
      ),
      share: (row) => Math.abs(row.change_bytes) / largest,
      total: signed(formatBytes)(after - before),
    },
    {
      id: "ratio",
      label: "Relative",
      width: 84,
      cell: (row) => formatChange(row.base_mean_bytes, row.mean_bytes),
      total: formatChange(before, after),
    },
  ];
  return <Table label="Changes" columns={columns} rows={sites} question={question} {...selection()} />;
}
