import { abridge, formatTime } from "../lib/format";
import { heapScope } from "../state/filters";
import { useQuery } from "../state/query";
import { linkTo } from "../state/url";
import { groupParam, NOTHING_SELECTED, selectedRow } from "./state";

/** When the peak was reached and by whom; with a tie, each of them. */
export function PeakLine() {
  const { toNs, pool } = heapScope.value;
  const { answer: peak } = useQuery("peak", {}, { scope: { toNs, pool }, intervalMs: 250 });
  if (!peak?.moments.length) return null;
  return (
    <p class="peak-line">
      <i class="key peak" />
      Peak reached{peak.processId > 0 && ` in process ${peak.processId}`}
      {peak.moments.map(({ site, timeNs, blamed }, index) => (
        <span key={site}>
          {index > 0 && "and "}at {formatTime(timeNs, 1e6)} by{" "}
          <a
            title={abridge(blamed?.function ?? "")}
            href={linkTo({ ...NOTHING_SELECTED, ...groupParam.patch(""), ...selectedRow.patch(String(site)) })}
          >
            {abridge(blamed?.shortName ?? "an unknown site", 160)}
          </a>
        </span>
      ))}
    </p>
  );
}
