import type { ComponentChildren } from "preact";
import { FindingCard, type Found, metricOf } from "../heap/Findings";
import { NOTHING_SELECTED, selectedRow } from "../heap/state";
import type { AnswerOf } from "../net/messages";
import { pool } from "../state/filters";
import { measureOf } from "../state/questions";
import { linkTo } from "../state/url";
import { Pane } from "../ui/Pane";
import { Split } from "../ui/Split";
import { saved } from "./answers";

/** A table that has the finding's site, best the one of its own metric. */
function linkOf(finding: Found): string | undefined {
  if (finding.site === undefined || finding.pool !== pool.value?.name) return undefined;
  const key = String(finding.site);
  const tables = saved("sites").filter(({ answer }) => answer.rows.some((row) => row.key === key));
  const ids = tables.map(({ query }) => measureOf(query.metric).id);
  const metric = ids.find((id) => id === metricOf(finding)) ?? ids[0];
  const cleared = { ...NOTHING_SELECTED, q: undefined, focus: undefined };
  return metric && linkTo({ ...cleared, ...selectedRow.patch(key), view: "heap", metric });
}

function SavedFindings({ answer }: { answer: AnswerOf<"findings"> }) {
  return (
    <Pane
      label="Findings"
      title={<>Findings {answer.count > 0 && <span class="badge">{answer.count}</span>}</>}
      leadsOn
    >
      <ol class="findings">
        {answer.findings.map((finding) => (
          <FindingCard key={finding.key} finding={finding} href={linkOf(finding)} />
        ))}
      </ol>
      {answer.count === 0 && <p class="muted">Nothing stands out.</p>}
      <footer class="muted">
        {answer.notes.map((note) => (
          <p key={note}>{note}</p>
        ))}
      </footer>
    </Pane>
  );
}

/** A view, with the findings beside it unless it has details to show there. */
export function WithFindings({ details, children }: { details?: ComponentChildren; children: ComponentChildren }) {
  const answer = saved("findings")[0]?.answer;
  const second = details || (answer && <SavedFindings answer={answer} />);
  return <Split direction="row" share={0.69} first={children} second={second} />;
}
