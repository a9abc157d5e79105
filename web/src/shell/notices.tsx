import { useState } from "preact/hooks";
import { abridge } from "../lib/format";
import { message, showMessage } from "../state/message";
import type { Run } from "../state/runs";
import { Button } from "../ui/controls";
import { Notice, WithCode } from "../ui/notices";
import { metricChoice } from "./OpenFile";

/** One at a time, so that they never crowd out the data. */
export function Warnings({ run }: { run: Run }) {
  const [dismissed, setDismissed] = useState<readonly string[]>([]);
  const [first, ...more] = run.overview.warnings.filter((warning) => !dismissed.includes(warning));
  if (first === undefined) return null;
  return (
    <Notice>
      {metricChoice(run, first) ?? (
        <span class="spacer">
          <WithCode text={abridge(first)} />
        </span>
      )}
      {more.length > 0 && <span class="badge">{more.length} more</span>}
      <Button icon="close" title="Dismiss" onClick={() => setDismissed([...dismissed, first])} />
    </Notice>
  );
}

export function Toast() {
  if (!message.value) return null;
  return (
    <div class="toast" role="alert">
      {abridge(message.value)}
      <Button icon="close" title="Dismiss" onClick={() => showMessage("")} />
    </div>
  );
}
