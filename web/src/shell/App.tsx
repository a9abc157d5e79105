import { useEffect, useState } from "preact/hooks";
import { FleetPage } from "../fleet/FleetPage";
import { showsFleet } from "../fleet/state";
import { abridge } from "../lib/format";
import { connection } from "../net/connection";
import { BlindSpots } from "../overview/BlindSpots";
import { Overview } from "../overview/Overview";
import { useCommands } from "../state/commands";
import { message, showMessage } from "../state/message";
import { currentRun, openRun, type Run, runError, runName, runs } from "../state/runs";
import { session, signedIn } from "../state/session";
import type { View } from "../state/view";
import { Button } from "../ui/controls";
import { focusPanel } from "../ui/focus";
import { Empty, Notice, WithCode } from "../ui/notices";
import { Tooltip } from "../ui/Tooltip";
import { DropTarget } from "./OpenFile";
import { SignIn } from "./SignIn";
import { TopBar } from "./TopBar";
import { Welcome } from "./Welcome";
import { Workspace } from "./Workspace";

/** One at a time, so that they never crowd out the data. */
function Warnings({ run }: { run: Run }) {
  const [dismissed, setDismissed] = useState<readonly string[]>([]);
  const [first, ...more] = run.overview.warnings.filter((warning) => !dismissed.includes(warning));
  if (first === undefined) return null;
  return (
    <Notice>
      <span class="spacer">
        <WithCode text={abridge(first)} />
      </span>
      {more.length > 0 && <span class="badge">{more.length} more</span>}
      <Button icon="close" title="Dismiss" onClick={() => setDismissed([...dismissed, first])} />
    </Notice>
  );
}

function NoRun() {
  if (runs.value?.length === 0) return <Welcome />;
  if (runError.value) {
    return (
      <Empty title="This run cannot be shown">
        {runError.value}
        <Button primary onClick={() => openRun("")}>
          Open the newest run
        </Button>
      </Empty>
    );
  }
  if (connection.value !== "lost") return null;
  if (signedIn()?.full) {
    return <Empty title="The server is at its limit of viewers">This page carries on once another one closes.</Empty>;
  }
  return <Empty title="The server does not answer">This page carries on by itself once the server is back.</Empty>;
}

export function App({ views }: { views: readonly View[] }) {
  const run = currentRun.value;
  const title = showsFleet() ? "Fleet · Heapline" : run ? `${runName(run)} · Heapline` : "Heapline";
  useEffect(() => {
    document.title = title;
  }, [title]);
  useCommands("General", [
    { keys: ["j"], label: "Go to the next panel", run: () => focusPanel(1) },
    { keys: ["k"], label: "Go to the previous panel", run: () => focusPanel(-1) },
  ]);
  if (session.value === "signed-out") return <SignIn />;
  return (
    <div class="app">
      <TopBar />
      {showsFleet() ? (
        <FleetPage />
      ) : run ? (
        <div key={run.id} class="fill">
          <BlindSpots run={run} />
          <Warnings run={run} />
          {run.overview.hasTimeline && (
            <div class="fill snug">
              <Overview run={run} />
            </div>
          )}
          <Workspace run={run} views={views} />
        </div>
      ) : (
        <NoRun />
      )}
      {message.value && (
        <div class="toast" role="alert">
          {abridge(message.value)}
          <Button icon="close" title="Dismiss" onClick={() => showMessage("")} />
        </div>
      )}
      <DropTarget />
      <Tooltip />
    </div>
  );
}
