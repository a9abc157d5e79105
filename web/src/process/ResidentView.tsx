import { useState } from "preact/hooks";
import type { Resident, ResidentItem, ResidentPin } from "../generated/heapline/v1/view_pb";
import { type Row, rowName, SiteName } from "../heap/SiteName";
import { Stack } from "../heap/Stack";
import { abridge, fileName, formatBytes, formatCount, formatPercent, signed } from "../lib/format";
import type { Plain } from "../net/messages";
import { useCommands } from "../state/commands";
import { GROUPS } from "../state/filters";
import { useQuery } from "../state/query";
import type { Run } from "../state/runs";
import { palette } from "../state/theme";
import { scope, scopeOf } from "../state/time";
import type { View } from "../state/view";
import { Empty } from "../ui/notices";
import { Pane } from "../ui/Pane";
import { Split } from "../ui/Split";
import { type Column, Table } from "../ui/Table";
import { type Part, partColour, partName } from "./parts";
import { ResidentChart } from "./ResidentChart";
import "./process.css";

type Answer = Plain<Resident>;
type Pin = Plain<ResidentPin>;
type Line = { part: Part; item?: Plain<ResidentItem> };

/** Pins that hold less of the resident set than this are no news. */
const NOTABLE_PINS = 0.01;

const keyOf = ({ part, item }: Line) => `${part.name}${item ? `:${item.site?.key ?? item.label}` : ""}`;
const bytesOf = ({ part, item }: Line) => (item ?? part).bytes;

function Name({ part, item }: Line) {
  if (item?.site) {
    return (
      <>
        <i class="swatch blank" />
        <SiteName row={item.site} group={GROUPS[0]} />
      </>
    );
  }
  const [name, more] = item ? [fileName(item.label), item.label] : [partName(part), part.description];
  return (
    <>
      <i class={item ? "swatch blank" : "swatch"} style={{ color: partColour(part, palette.value) }} />
      <span class={item ? "clip" : "name"}>{abridge(name, 120)}</span>
      <span class="place clip" title={abridge(more)}>
        {more !== name && abridge(more)}
      </span>
    </>
  );
}

function partColumns({ totalBytes, highestBytes, parts }: Answer): Column<Line>[] {
  const change = (bytes: number) => (bytes ? signed(formatBytes)(bytes) : "");
  return [
    { id: "part", label: "Part", cell: (line) => <Name {...line} />, total: "Total" },
    {
      id: "bytes",
      label: "Resident",
      width: 96,
      cell: (line) => formatBytes(bytesOf(line)),
      share: (line) => bytesOf(line) / (totalBytes || 1),
      faint: (line) => bytesOf(line) === 0,
      total: formatBytes(totalBytes),
    },
    { id: "share", label: "Share", width: 64, cell: (line) => formatPercent(bytesOf(line), totalBytes) },
    {
      id: "growth",
      label: "Change",
      title: "Over the range",
      width: 92,
      cell: ({ part, item }) => (item ? "" : change(part.growthBytes)),
      total: change(parts.reduce((sum, part) => sum + part.growthBytes, 0)),
    },
    {
      id: "highest",
      label: "At highest",
      title: "When the resident set was at its highest in the range",
      width: 88,
      cell: ({ part, item }) => formatBytes((item ?? part).bytesAtHighest),
      total: formatBytes(highestBytes),
    },
  ];
}

const PIN_COLUMNS: Column<Pin>[] = [
  {
    id: "site",
    label: "Blocks that pin pages",
    title: "Small blocks on pages that are at least three quarters empty, and that cannot go back to the system",
    cell: ({ site }) => site && <SiteName row={site} group={GROUPS[0]} />,
  },
  {
    id: "pinned",
    label: "Pinned",
    title: "Their share of those pages",
    width: 80,
    cell: (pin) => formatBytes(pin.pinnedBytes),
  },
  { id: "blocks", label: "Blocks", width: 64, cell: (pin) => formatCount(pin.blocks) },
  { id: "live", label: "Live", width: 76, cell: (pin) => formatBytes(pin.liveBytes) },
];

function ResidentPanel({ run }: { run: Run }) {
  const { answer, question, error } = useQuery(
    "resident",
    { stacks: true },
    { scope: scopeOf(scope.value), intervalMs: 250 },
  );
  const [open, setOpen] = useState<Record<number, boolean>>({});
  const [chosen, setChosen] = useState<{ key: string; site?: Row }>();
  useCommands("Resident", [
    { keys: ["escape"], label: "Close the details", run: () => chosen?.site !== undefined && setChosen(undefined) },
  ]);
  if (error) return <Empty title="This cannot be answered">{error}</Empty>;

  const lines = (answer?.parts ?? []).flatMap((part): Line[] => [
    { part },
    ...(open[part.name] ? part.items.map((item) => ({ part, item })) : []),
  ]);
  const setExpanded = ({ part }: Line, expanded: boolean) => setOpen({ ...open, [part.name]: expanded });
  const parts = answer && (
    <Table<Line>
      label="Resident parts"
      columns={partColumns(answer)}
      rows={lines}
      rowKey={keyOf}
      question={question + JSON.stringify(open)}
      selected={chosen?.key}
      onSelect={(line) => setChosen({ key: keyOf(line), site: line.item?.site })}
      onOpen={(line) => line.item || setExpanded(line, !open[line.part.name])}
      tree={{
        depth: ({ item }) => (item ? 1 : 0),
        expanded: ({ part, item }) => (item || part.items.length === 0 ? undefined : open[part.name] === true),
        setExpanded,
      }}
    />
  );
  const pinned = answer?.pins.reduce((sum, pin) => sum + pin.pinnedBytes, 0) ?? 0;
  const pinKey = (pin: Pin) => `pin:${pin.site?.key}`;
  const pins = answer && pinned >= answer.totalBytes * NOTABLE_PINS && (
    <Table<Pin>
      label="Blocks that pin pages"
      columns={PIN_COLUMNS}
      rows={answer.pins}
      rowKey={pinKey}
      question={question}
      selected={chosen?.key}
      onSelect={(pin) => setChosen({ key: pinKey(pin), site: pin.site })}
    />
  );
  const details = chosen?.site && (
    <Pane title={rowName(chosen.site)} fullName={chosen.site.blamed?.function} onClose={() => setChosen(undefined)}>
      <Stack key={chosen.key} frames={chosen.site.stack} chosen={undefined} />
    </Pane>
  );
  return (
    <>
      <ResidentChart run={run} shown={answer} />
      <Split
        direction="row"
        share={0.72}
        first={<Split direction="row" share={0.6} first={parts} second={pins} />}
        second={details}
      />
    </>
  );
}

export const residentView: View = {
  id: "resident",
  title: "Resident",
  available: (run) => run.overview.hasResident,
  Panel: ResidentPanel,
};
