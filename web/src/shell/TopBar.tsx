import { page, showsFleet } from "../fleet/state";
import { formatDuration, formatTime, plural } from "../lib/format";
import { runUrl, saveRun } from "../net/api";
import { connection } from "../net/connection";
import { useCommands } from "../state/commands";
import { restart } from "../state/follow";
import { showMessage } from "../state/message";
import { currentRun, openRun, type Run } from "../state/runs";
import { signedIn, signOut } from "../state/session";
import { toggleTheme } from "../state/theme";
import { following, pause, pausedAt, resume } from "../state/time";
import { Button, Segmented } from "../ui/controls";
import { Icon } from "../ui/Icon";
import { Estimated, RunState } from "../ui/RunState";
import { ExportMenu } from "./ExportMenu";
import { HeapSwitch } from "./HeapSwitch";
import { Help } from "./Help";
import { OpenFileButton } from "./OpenFile";
import { RunPicker } from "./RunPicker";

function RunControls({ run }: { run: Run }) {
  const paused = pausedAt.value;
  const toggle = () => (following.value ? pause() : paused !== undefined && resume());
  useCommands("General", [{ keys: ["space"], label: "Pause or resume", run: toggle }]);
  const next = restart.value;
  const save = (event: Event) => {
    event.preventDefault();
    saveRun(run.id).catch((error) => showMessage(`Could not save: ${error.message}`));
  };
  return (
    <>
      {connection.value === "open" && <RunState run={run} />}
      <Estimated run={run} />
      <span class="muted number clip run-facts">
        {run.durationNs > 0 && formatDuration(run.durationNs)}
        {run.frames > 0 && ` · ${plural(run.frames, "frame")}`}
        {run.processId > 0 && ` · pid ${run.processId}`}
      </span>
      <span class="spacer" />
      {next && (
        <Button icon="repeat" primary onClick={() => openRun(next.id)}>
          Open the new run
        </Button>
      )}
      {paused !== undefined && (
        <span class="muted number run-facts">
          Paused at {formatTime(paused, 1e8)}
          {run.live && ", still recording"}
        </span>
      )}
      <HeapSwitch run={run} />
      {(run.live || paused !== undefined) && (
        <Button
          icon={following.value ? "pause" : "play"}
          title="Pause or resume the view (Space). Recording goes on."
          primary={paused !== undefined}
          onClick={toggle}
        >
          {following.value ? "Pause" : run.live ? "Resume" : "Go to the end"}
        </Button>
      )}
      <a
        class="button"
        href={runUrl(run.id, "/recording").href}
        download
        title="Download the run as one file"
        onClick={save}
      >
        <Icon name="download" />
        Save
      </a>
      <ExportMenu run={run} />
    </>
  );
}

const PAGES = [
  { value: "runs", label: "Runs", title: "The programs of this server" },
  { value: "fleet", label: "Fleet", title: "An app over all its processes and servers" },
] as const;

export function TopBar() {
  const run = showsFleet() ? undefined : currentRun.value;
  useCommands("General", [{ keys: ["t"], label: "Switch between light and dark", run: toggleTheme }]);
  return (
    <header class="top-bar">
      <h1>
        <img src="icon.svg" alt="" width="22" height="22" />
        Heapline
      </h1>
      {signedIn()?.fleet && <Segmented label="Page" value={page.value} options={PAGES} onChange={page.set} />}
      {!showsFleet() && <RunPicker />}
      {connection.value === "lost" && (
        <span class="badge state lost" role="status">
          Reconnecting to the server…
        </span>
      )}
      {run ? <RunControls run={run} /> : <span class="spacer" />}
      {!showsFleet() && <OpenFileButton />}
      <Button icon="theme" title="Switch between light and dark (T)" onClick={toggleTheme} />
      <Help />
      {signedIn()?.needs_token && <Button icon="leave" title="Sign out" onClick={signOut} />}
    </header>
  );
}
