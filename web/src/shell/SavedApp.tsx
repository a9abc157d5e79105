// An exported page: one run and one range, with no server.
import "../saved/saved.css";
import { abridge, formatDuration, formatTime, plural } from "../lib/format";
import { span } from "../lib/range";
import { BlindSpots } from "../overview/BlindSpots";
import { readAnswers, saved } from "../saved/answers";
import { Charts } from "../saved/Charts";
import { savedViews } from "../saved/views";
import { useCommands } from "../state/commands";
import { GROUPS } from "../state/filters";
import { currentRun, type Run, runName, runOrigin, savedOverview } from "../state/runs";
import { toggleTheme } from "../state/theme";
import { savedRange } from "../state/time";
import { Button } from "../ui/controls";
import { Empty } from "../ui/notices";
import { Estimated, RunState } from "../ui/RunState";
import { Tooltip } from "../ui/Tooltip";
import { Toast, Warnings } from "./notices";
import { Workspace } from "./Workspace";

/** The range and the filters that the page was made with. */
function Subject() {
  const { scope } = saved("overview")[0] ?? {};
  const range = savedRange.value;
  const filters = GROUPS.flatMap(({ label, field }) =>
    scope?.[field] === undefined ? [] : `${label.toLowerCase()} “${scope[field]}”`,
  );
  if (scope?.search) filters.unshift(`“${scope.search}”`);
  return (
    <div class="time-controls">
      {filters.length > 0 && (
        <div class="range-chip" title="The charts, findings, CPU samples and waits are of the whole program">
          Only sites with {abridge(filters.join(" and "), 80)}
        </div>
      )}
      {range && (
        <div class="range-chip number" data-testid="range">
          <strong>{formatDuration(span(range))}</strong>
          {formatTime(range.start, span(range) / 50)} – {formatTime(range.end, span(range) / 50)}
        </div>
      )}
    </div>
  );
}

function SavedApp({ run }: { run: Run }) {
  useCommands("General", [{ keys: ["t"], label: "Switch between light and dark", run: toggleTheme }]);
  const history = saved("timeline")[0]?.answer;
  const facts = [
    run.durationNs > 0 && formatDuration(run.durationNs),
    run.frames > 0 && plural(run.frames, "frame"),
    runOrigin(run),
    run.host,
  ];
  return (
    <div class="app saved">
      <header class="top-bar">
        <h1>
          <img src={document.querySelector<HTMLLinkElement>("link[rel=icon]")?.href} alt="" width="22" height="22" />
          Heapline
        </h1>
        <strong class="clip">{runName(run)}</strong>
        {run.live ? <span class="badge state">Exported while running</span> : <RunState run={run} />}
        <Estimated run={run} />
        <span class="muted number clip run-facts">{facts.filter(Boolean).join(" · ")}</span>
        <span class="spacer" />
        <Button icon="theme" title="Switch between light and dark (T)" onClick={toggleTheme} />
      </header>
      {run.command.length > 0 && <code class="saved-command">{run.command.join(" ")}</code>}
      <BlindSpots run={run} />
      <Warnings run={run} />
      {history && <Charts run={run} history={history} />}
      <Workspace run={run} views={savedViews()} controls={<Subject />} />
      <Toast />
      <Tooltip />
    </div>
  );
}

export async function openSaved(answers: string) {
  const isRead = await readAnswers(answers).then(
    () => true,
    () => false,
  );
  const { answer, scope } = saved("overview")[0] ?? {};
  savedOverview.value = answer;
  if (scope?.toNs !== undefined) {
    const start = scope.fromNs ?? 0;
    savedRange.value = { start, end: Math.max(scope.toNs, start + 1) };
  }
  const run = currentRun.value;
  return isRead && run ? <SavedApp run={run} /> : <Empty title="This file is damaged">Export it again.</Empty>;
}
