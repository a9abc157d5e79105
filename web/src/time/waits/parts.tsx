// What the tables of waits and of locks share.
import type { ComponentChildren } from "preact";
import type { WaitKind } from "../../generated/heapline/v1/wait_pb";
import { ABSENT, abridge, fileName, formatCount, formatDuration, plural } from "../../lib/format";
import type { AnswerOf } from "../../net/messages";
import type { Run } from "../../state/runs";
import { palette } from "../../state/theme";
import { activeView } from "../../state/view";
import { Notice } from "../../ui/notices";
import type { SortedColumn } from "../../ui/use-sorted";
import { Caveat, Thinned } from "../notes";
import { reveal, selectInLane } from "../state";
import { kindColour, kindLabel } from "./kinds";

export type Waits = AnswerOf<"waits">;
type Party = Waits["rows"][number]["enders"][number];
type Place = Party["place"];
type Figures = Party["figures"];

export const MOST_ROWS = 300;

export const KindName = ({ kind }: { kind: WaitKind }) => (
  <span class="wait-kind" style={{ background: kindColour(kind, palette.value) }}>
    {kindLabel(kind)}
  </span>
);

export const nameOf = (place: Place) => abridge(place?.shortName || "[no stack]", 160);

const lineOf = (frame?: { file: string; line: number }) =>
  frame?.file ? `${abridge(fileName(frame.file), 80)}:${frame.line}` : "";

/** A function and its thread, and how many others there are. */
export const PlaceName = ({ place, others = 0 }: { place: Place; others?: number }) => (
  <>
    <span class="name clip" title={abridge(`${place?.function ?? ""} ${lineOf(place)}`)}>
      {nameOf(place)}
    </span>
    <span class="place clip">
      {[abridge(place?.thread ?? "", 60), place?.call, others > 0 && `+${others}`].filter(Boolean).join(" · ")}
    </span>
  </>
);

export const partyCell = ([first, ...others]: readonly Party[]) =>
  first ? <PlaceName place={first.place} others={others.length} /> : ABSENT;

export function goToLongest(figures: Figures) {
  if (!figures?.longestNs) return;
  const range = { start: figures.longestStartNs, end: figures.longestStartNs + figures.longestNs };
  selectInLane(figures.longestLane, range);
  reveal(range);
  activeView.set("timeline");
}

export function figureColumns<Row extends { figures?: Figures }>(
  totalNs: number,
  hasTimeline = true,
): SortedColumn<Row>[] {
  const [waitNs, count, longestNs] = (["waitNs", "count", "longestNs"] as const).map(
    (figure) => (row: Row) => row.figures?.[figure] ?? 0,
  ) as [(row: Row) => number, (row: Row) => number, (row: Row) => number];
  return [
    {
      ...{ id: "waitNs", label: "Waited", title: "Summed over threads", width: 92, by: waitNs },
      cell: (row) => formatDuration(waitNs(row)),
      share: (row) => waitNs(row) / (totalNs || 1),
    },
    {
      ...{ id: "count", label: "Waits", width: 72, by: count },
      title: "How many ended in the range. Those under a millisecond are estimated",
      cell: (row) => formatCount(count(row)),
    },
    {
      ...{ id: "longestNs", label: "Longest", width: 88, by: longestNs },
      title: hasTimeline ? "Click it to go there (Enter)" : undefined,
      cell: (row) =>
        !longestNs(row) ? (
          ABSENT
        ) : hasTimeline ? (
          <button type="button" class="link" tabIndex={-1} onClick={() => goToLongest(row.figures)}>
            {formatDuration(longestNs(row))}
          </button>
        ) : (
          formatDuration(longestNs(row))
        ),
    },
  ];
}

/** A side of a wait, with its stack. */
export function Side({ title, party }: { title: ComponentChildren; party: Pick<Party, "place" | "figures"> }) {
  const { place, figures } = party;
  return (
    <section class="wait-side">
      <header>
        <h3 class="clip">
          {title} {abridge(place?.thread || "another thread", 60)}
        </h3>
        <span class="muted number">{formatDuration(figures?.waitNs ?? 0)}</span>
      </header>
      <ol>
        {place?.call && <li class="muted">{abridge(place.call, 80)}</li>}
        {place?.stack.map((frame, index) => (
          <li key={index} title={abridge(frame.function)}>
            <span class="clip">{abridge(frame.shortName, 160)}</span>
            <span class="place clip">{lineOf(frame)}</span>
          </li>
        ))}
        {!place?.stack.length && <li class="muted">Its stack is unknown.</li>}
      </ol>
    </section>
  );
}

export function WaitNotes({ run, waits }: { run: Run; waits?: Waits }) {
  return (
    <>
      <Caveat clause={run.overview.capture?.waitNote} />
      {Boolean(waits?.dropped) && <Notice>The program had no room for {plural(waits?.dropped ?? 0, "wait")}.</Notice>}
      <Thinned stretches={waits?.thinned} />
    </>
  );
}
