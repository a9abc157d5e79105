import { useEffect } from "preact/hooks";
import { FleetPage } from "../fleet/FleetPage";
import { showsFleet } from "../fleet/state";
import { connection } from "../net/connection";
import { BlindSpots } from "../overview/BlindSpots";
import { Overview } from "../overview/Overview";
import { useCommands } from "../state/commands";
import { currentRun, openRun, runError, runId, runName, runs } from "../state/runs";
import { session, signedIn } from "../state/session";
import type { View } from "../state/view";
import { Button } from "../ui/controls";
import { focusPanel } from "../ui/focus";
import { Empty } from "../ui/notices";
import { Tooltip } from "../ui/Tooltip";
import { Toast, Warnings } from "./notices";
import { DropTarget } from "./OpenFile";
import { SignIn } from "./SignIn";
import { TimeControls } from "./TimeControls";
import { TopBar } from "./TopBar";
import { Welcome } from "./Welcome";
import { Workspace } from "./Workspace";

function NoRun() {
  const all = runs.value;
  if (all?.length === 0 && !runId.value) return <Welcome />;
  if (runError.value) {
    const isMissing = all?.every(({ id }) => id !== runId.value);
    return (
      <Empty title={isMissing ? "There is no such run" : "This run cannot be shown"}>
        {isMissing
          ? "It was deleted, or is on another server. If its program is still running and connects, it appears here."
          : runError.value}
        <Button primary onClick={() => openRun("")}>
          {all?.length ? "Open the newest run" : "Wait for any program"}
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
          <Workspace run={run} views={views} controls={<TimeControls />} />
        </div>
      ) : (
        <NoRun />
      )}
      <Toast />
      <DropTarget />
      <Tooltip />
    </div>
  );
}
