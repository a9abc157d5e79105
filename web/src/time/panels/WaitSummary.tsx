// The card for a wait, or for a stretch of one thread.
import { abridge, formatDuration, formatPercent } from "../../lib/format";
import { type Range, span } from "../../lib/range";
import { useQuery } from "../../state/query";
import { scopeOf } from "../../state/time";
import { Facts } from "../../ui/Facts";
import type { WaitSpan } from "../chart/data";
import { selectInLane } from "../state";
import { endedBy, kindLabel } from "../waits/kinds";
import { KindName } from "../waits/parts";

export function WaitSummary({ wait: { lane, label, range } }: { wait: WaitSpan }) {
  const { enderLane, enderThread, enderFunction } = label;
  const name = abridge(enderThread, 22);
  const thread =
    enderLane === undefined ? (
      name
    ) : (
      <button
        type="button"
        class="link"
        title="See what that thread did meanwhile"
        onClick={() => selectInLane(enderLane, range)}
      >
        {name}
      </button>
    );
  return (
    <>
      <h2 title={abridge(label.function)}>
        <KindName kind={label.kind} />
        <span class="clip">{abridge(label.function || "[no stack]")}</span>
      </h2>
      <p class="summary-time number">{formatDuration(span(range))}</p>
      <Facts rows={[["Thread", abridge(lane.name, 24)], enderThread !== "" && [endedBy(label.kind), thread]]} />
      {enderFunction && (
        <p class="clip muted" title={abridge(enderFunction)}>
          in {abridge(enderFunction, 160)}
        </p>
      )}
    </>
  );
}

export function ThreadSummary({ lane, name, range }: { lane: number; name: string; range: Range }) {
  const { answer } = useQuery("waits", { lane, limit: 1 }, { scope: scopeOf(range), intervalMs: 500 });
  const share = (ns: number) => `${formatDuration(ns)} · ${formatPercent(ns, span(range))}`;
  return (
    <>
      <h2 title={abridge(name)}>
        <span class="clip">{abridge(name)}</span>
      </h2>
      <p class="summary-time number">{formatDuration(span(range))}</p>
      <Facts
        rows={(answer?.kinds ?? []).map(({ kind, waitNs }) => [`Waiting: ${kindLabel(kind)}`, share(waitNs)] as const)}
      />
    </>
  );
}
