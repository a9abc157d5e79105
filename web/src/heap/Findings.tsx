import { useRef } from "preact/hooks";
import { type Finding, FindingKind, Severity } from "../generated/heapline/v1/findings_pb";
import { abridge, formatBytes, formatDuration, plural } from "../lib/format";
import { holdOrder, type Slot } from "../lib/hold-order";
import type { Plain } from "../net/messages";
import { NO_FILTERS } from "../state/filters";
import { useQuery } from "../state/query";
import type { Run } from "../state/runs";
import { scope, scopeOf, selection, selectionPatch } from "../state/time";
import { linkTo, type Patch } from "../state/url";
import { Icon, type IconName } from "../ui/Icon";
import { Pane } from "../ui/Pane";
import { NOTHING_SELECTED, selectedRow } from "./state";

export type Found = Plain<Finding>;

/** With more cards than this, each shows less, so that all are in sight. */
const FEW = 3;

const KINDS: Partial<Record<FindingKind, { title: string; icon: IconName; metric?: string }>> = {
  [FindingKind.LOST]: { title: "Lost", icon: "warning", metric: "unreachable-bytes" },
  [FindingKind.LEVEL]: { title: "Filled and level", icon: "check", metric: "growth-bytes" },
  [FindingKind.LEAK]: { title: "Leak", icon: "growth", metric: "growth-bytes" },
  [FindingKind.GROWTH]: { title: "Growing", icon: "growth", metric: "growth-bytes" },
  [FindingKind.EVERY_FRAME]: { title: "Allocates every frame", icon: "repeat", metric: "allocations" },
  [FindingKind.REALLOCS]: { title: "Keeps reallocating", icon: "repeat", metric: "reallocs" },
  [FindingKind.SLOW_FRAME]: { title: "Slow frame", icon: "clock", metric: "allocated-bytes" },
  [FindingKind.WAITING_TASKS]: { title: "Waiting", icon: "clock", metric: "live-bytes" },
  [FindingKind.RSS_GROWTH]: { title: "RSS grows", icon: "warning", metric: "growth-bytes" },
};

function titleOf({ kind, severity, holder, isCycle, tasks }: Found) {
  if (isCycle) return "Lost in cycles";
  // A count of tasks follows the title, and needs the room.
  if (tasks !== undefined) return KINDS[kind]?.title;
  if (kind === FindingKind.GROWTH && holder) return "Held and growing";
  if (kind === FindingKind.GROWTH && severity > Severity.LOW) return "Growing steadily";
  return KINDS[kind]?.title;
}

/** The view that shows the finding's evidence. */
function evidencePatch({ kind, fromNs, toNs, site, pool }: Found): Patch {
  const isFrame = kind === FindingKind.SLOW_FRAME;
  return {
    ...NO_FILTERS,
    ...NOTHING_SELECTED,
    ...selectionPatch({ start: fromNs, end: toNs }, isFrame),
    ...selectedRow.patch(site?.toString()),
    ...{ group: undefined, sort: undefined, reverse: undefined, focus: undefined },
    view: isFrame ? "timeline" : undefined,
    metric: KINDS[kind]?.metric,
    pool: pool || undefined,
  };
}

function Trend({ levels }: { levels: readonly number[] }) {
  const [low, high] = [Math.min(...levels), Math.max(...levels)];
  const points = levels.map(
    (level, step) => `${(step / (levels.length - 1)) * 64},${15 - (14 * (level - low)) / (high - low || 1)}`,
  );
  return (
    <svg class="trend" viewBox="0 0 64 16" aria-hidden="true">
      <polyline points={points.join(" ")} />
    </svg>
  );
}

/** The id of the measure that shows a finding. */
export const metricOf = ({ kind }: Found) => KINDS[kind]?.metric;

export function FindingCard({ finding, href, gone }: { finding: Found; href?: string; gone?: boolean }) {
  const [kind, title] = [KINDS[finding.kind], titleOf(finding)];
  return (
    <li>
      <a
        class={`finding ${Severity[finding.severity]?.toLowerCase()}${gone ? " gone" : ""}`}
        href={href}
        title={finding.evidence.map((sentence) => abridge(sentence)).join("\n")}
      >
        <header>
          <Icon name={kind?.icon ?? "warning"} />
          <h3>{finding.tasks === undefined ? title : `${title}: ${plural(finding.tasks, "task")}`}</h3>
          {finding.zone && finding.kind !== FindingKind.SLOW_FRAME && (
            <span class="badge clip" title="The zone or route that it grows in">
              {abridge(finding.zone, 60)}
            </span>
          )}
          {finding.trendBytes.length > 1 && <Trend levels={finding.trendBytes} />}
          <Icon name="right" />
        </header>
        <p>{abridge(finding.summary)}</p>
        <p class="muted evidence">{abridge(finding.evidence.join(" "), 600)}</p>
      </a>
    </li>
  );
}

/** What deserves attention, most important first. Each card links to the view that shows it. */
export function Findings({ run, onClose }: { run: Run; onClose(): void }) {
  // The server's history grows coarser as a run goes on, which would reword the findings of a past range.
  const final = scope.value !== undefined && scope.value.end <= run.durationNs;
  const { answer, error } = useQuery("findings", {}, { scope: scopeOf(scope.value), intervalMs: 1000, final });
  const shown = useRef({ pointing: false, slots: [] as Slot<Found>[] }).current;
  const next = answer?.findings.map((row) => ({ key: row.key, row })) ?? [];
  const list = useRef<HTMLOListElement>(null);
  shown.slots =
    shown.pointing || list.current?.querySelector(":focus-visible") ? holdOrder(shown.slots, next, true) : next;
  const { sdkMemoryBytes, sdkWaitedNs } = run.overview;
  return (
    <Pane
      label="Findings"
      title={<>Findings {answer && answer.count > 0 && <span class="badge">{answer.count}</span>}</>}
      leadsOn
      closeTitle="Hide the findings"
      onClose={onClose}
    >
      <ol
        ref={list}
        class={shown.slots.length > FEW ? "findings many" : "findings"}
        onPointerEnter={() => Object.assign(shown, { pointing: true })}
        onPointerLeave={() => Object.assign(shown, { pointing: false })}
      >
        {shown.slots.map(({ key, row, gone }) => (
          <FindingCard key={key} finding={row} href={linkTo(evidencePatch(row))} gone={gone} />
        ))}
      </ol>
      {answer?.count === 0 && (
        <p class="muted">
          Nothing stands out{selection.value ? " in this range" : run.live && " yet"}. Steady growth, allocation on
          every frame, repeated reallocs and slow frames are listed here.
        </p>
      )}
      <footer class="muted">
        {[error, ...(answer?.notes ?? [])].map((note) => note && <p key={note}>{note}</p>)}
        {sdkMemoryBytes > 0 && (
          <p>
            The profiler holds {formatBytes(sdkMemoryBytes)}
            {sdkWaitedNs > 0 && `; threads waited ${formatDuration(sdkWaitedNs)} for it`}.
          </p>
        )}
      </footer>
    </Pane>
  );
}
