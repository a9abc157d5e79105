import { currentRun } from "../state/runs";
import { Tooltip } from "../ui/Tooltip";
import { Help } from "./Help";
import type { View } from "./view";
import { Workspace } from "./Workspace";

export function App({ views }: { views: readonly View[] }) {
  const run = currentRun.value;
  return (
    <div class="app">
      <Help />
      {run && <Workspace run={run} views={views} />}
      <Tooltip />
    </div>
  );
}
