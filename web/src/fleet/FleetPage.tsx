import { Empty, Notice } from "../ui/notices";
import "./fleet.css";
import { abridge, formatBytes, plural } from "../lib/format";
import { type FleetApp, meanBytes, type Status, type Summary, usePolled } from "./answers";
import { FleetToolbar } from "./FleetToolbar";
import { History } from "./History";
import { Processes, SiteStack } from "./panes";
import { app, isSameQuestion, lastSeconds, site, summaryRoute } from "./state";
import { ChangeTable, SiteTable } from "./tables";

function Headline({ summary }: { summary: Summary }) {
  const { processes, running, estimated } = summary;
  return (
    <dl class="fleet-headline">
      <dt class="heading">{estimated ? "Live, estimated" : "Live"}</dt>
      <dd class="number fleet-total">{formatBytes(summary.live_bytes)}</dd>
      <dd>in {plural(processes, "process", "processes")}</dd>
      <dd class="muted">{running === 0 ? "all ended; as they were while running" : "all running"}</dd>
      <dd class="muted">{formatBytes(meanBytes(summary))} on average</dd>
    </dl>
  );
}

function Figures({ summary, question }: { summary: Summary; question: string }) {
  const { difference } = summary;
  const place = (difference ?? summary).sites.find(({ key }) => key === site.value);
  return (
    <>
      <div class="fleet-overview">
        <Headline summary={summary} />
        <History summary={summary} />
      </div>
      <div class="fleet-body">
        <div class="fill">
          {difference ? (
            <ChangeTable difference={difference} question={question} />
          ) : (
            <SiteTable summary={summary} question={question} />
          )}
        </div>
        <aside class="fill">
          <Processes summary={summary} />
          {place && <SiteStack place={place} />}
        </aside>
      </div>
    </>
  );
}

/** What this server has not got into ClickHouse, which the figures therefore lack. */
function Losses({ status }: { status: Status }) {
  const waiting = status.error !== null && `${plural(status.waiting, "rollup")} of this server waiting`;
  const lost = status.lost > 0 && `${plural(status.lost, "rollup")} lost to a full queue`;
  if (!waiting && !lost) return null;
  return (
    <Notice>
      <b>{[waiting, lost].filter(Boolean).join(", and ")}.</b>
      <span class="clip spacer" title={status.error ?? undefined}>
        {status.error && `Live views go on. (${status.error})`}
      </span>
    </Notice>
  );
}

/** One app over all its processes, on whichever servers they are. */
export function FleetPage() {
  const status = usePolled<Status>("api/fleet/status").answer;
  const apps = usePolled<FleetApp[]>(`api/fleet/apps?last_s=${lastSeconds.value}`);
  const name = app.value || (apps.answer?.[0]?.name ?? "");
  const { answer, route = "", error = apps.error } = usePolled<Summary>(name ? summaryRoute(name) : undefined);
  // An answer to an earlier choice still serves for the menus.
  const latest = answer?.app === name ? answer : undefined;
  const summary = isSameQuestion(route, summaryRoute(name)) ? latest : undefined;
  const body = () => {
    if (summary?.processes) return <Figures summary={summary} question={route} />;
    if (error) return <Empty title="The fleet cannot be shown">{abridge(error)}</Empty>;
    if (summary) return <Empty title="No process matches">Choose a longer time, or fewer filters.</Empty>;
    if (name || !apps.answer) return <Empty title="Asking ClickHouse…" />;
    return (
      <Empty title="No program has reported in this time">
        A program appears here a few seconds after it connects to any server of the fleet.
      </Empty>
    );
  };
  return (
    <main class="fill fleet">
      {status && <Losses status={status} />}
      {error && summary?.processes ? <Notice>These figures are not being refreshed: {abridge(error)}</Notice> : null}
      {summary?.partial ? (
        <Notice>
          <b>The heap is partial in {plural(summary.partial, "process", "processes")}.</b>
          <span class="clip spacer">The figures are too low. The label heapline.partial says which, and why.</span>
        </Notice>
      ) : null}
      <FleetToolbar name={name} apps={apps.answer ?? []} summary={latest} />
      {body()}
    </main>
  );
}
