import { asSentence, formatTime } from "../lib/format";
import type { Run } from "../state/runs";
import { Notice, WithCode } from "../ui/notices";

/** What the SDK says that its figures lack. Its clause may leave unsaid what it is `about`. */
export function Caveat({ about, clause }: { about?: string; clause: string | undefined }) {
  if (!clause) return null;
  return (
    <Notice>
      <span>
        <WithCode text={asSentence(about ? `${about}: ${clause}` : clause)} />
      </span>
    </Notice>
  );
}

/** Says which stretches the figures leave out. */
export function Thinned({ stretches }: { stretches: readonly { fromNs: number; toNs: number }[] | undefined }) {
  if (!stretches?.length) return null;
  const list = stretches.map(({ fromNs, toNs }) => `${formatTime(fromNs, 1e9)} – ${formatTime(toNs, 1e9)}`).join(", ");
  return <Notice>These figures leave out {list}, where the detail was thinned to save disk space.</Notice>;
}

/** Why a run has no time off the CPU, if it has none. */
export function whyNoSwitches({ overview: { capture } }: Run): string | undefined {
  if (capture?.contextSwitchNote) return asSentence(`Context switches: ${capture.contextSwitchNote}`);
  return capture?.offCpuStretches ? undefined : "No context switches were recorded, so time off the CPU is unknown.";
}
