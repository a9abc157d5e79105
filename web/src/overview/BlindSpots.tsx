import { abridge } from "../lib/format";
import type { Run } from "../state/runs";
import { Notice, WithCode } from "../ui/notices";
import "./overview.css";

const MAX_REASON_LETTERS = 600;

/** Why the heap is not the whole of the program's. It cannot be dismissed, since every figure of the heap needs it. */
export function BlindSpots({ run }: { run: Run }) {
  const { blindSpots } = run.overview;
  if (blindSpots.length === 0) return null;
  return (
    <Notice>
      <b class="blind-title">Partial heap</b>
      <ul class="blind-spots" data-testid="blind-spots">
        {blindSpots.map(({ reason }) => (
          <li key={reason}>
            <WithCode text={abridge(reason, MAX_REASON_LETTERS)} />
          </li>
        ))}
      </ul>
    </Notice>
  );
}
