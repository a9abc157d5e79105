import type { Histogram } from "../generated/heapline/v1/view_pb";
import { formatBytes, formatCount, formatPercent, plural } from "../lib/format";
import type { Plain } from "../net/messages";
import { estimated } from "../state/estimates";

interface Props {
  title: string;
  histogram: Plain<Histogram> | undefined;
  /** It counts blocks that are still live. */
  live?: boolean;
  /** For the buckets' bounds. */
  format(value: number): string;
}

/** One line per bucket. A histogram that the run cannot supply is left out. */
export function HistogramCard({ title, histogram, live, format }: Props) {
  if (!histogram) return null;
  const { buckets, count, bytes, smallest, largest } = histogram;
  const most = Math.max(...buckets.map((bucket) => bucket.count));
  const bound = (value: number) => format(value).replace(/\.0+ /, " ");
  // Empty buckets are left out, so a line marks where the scale jumps.
  const follows = (index: number) => index === 0 || buckets[index]?.from === (buckets[index - 1]?.upTo ?? 0) + 1;
  return (
    <section class={live ? "histogram of-live" : "histogram"} aria-label={title}>
      <h3 class="heading">{title}</h3>
      <p class="number clip">
        <b>{estimated((value) => plural(value, "block"))(count)}</b>
        {bytes !== undefined && `, ${estimated(formatBytes)(bytes)}`}
      </p>
      <p class="muted number clip">
        {smallest !== undefined &&
          largest !== undefined &&
          (smallest === largest ? `All ${bound(smallest)}` : `From ${bound(smallest)} to ${bound(largest)}`)}
      </p>
      <ol>
        {buckets.map((bucket, index) => (
          <li
            key={bucket.upTo}
            class={follows(index) ? "number" : "number after-empty"}
            title={`${bound(bucket.from)} to ${bound(bucket.upTo)}: ${formatPercent(bucket.count, count)} of the blocks${
              bucket.bytes === undefined ? "" : `, ${estimated(formatBytes)(bucket.bytes)}`
            }`}
          >
            <span class="muted">≤ {bound(bucket.upTo)}</span>
            <i style={{ width: `${(100 * bucket.count) / most}%` }} />
            <span>{estimated(formatCount)(bucket.count)}</span>
          </li>
        ))}
      </ol>
    </section>
  );
}
