import type { Run } from "../state/runs";
import type { View } from "../state/view";
import { CaptureControls } from "./CaptureControls";
import { CallTree } from "./cpu/CallTree";
import { TreeControls } from "./cpu/TreeControls";
import "./time.css";

function Cpu({ run }: { run: Run }) {
  return (
    <div class="fill timeline">
      <div class="toolbar">
        <TreeControls />
        <CaptureControls run={run} />
      </div>
      <CallTree run={run} />
    </div>
  );
}

export const cpuView: View = {
  id: "cpu",
  title: "CPU",
  available: ({ overview: { capture } }) => capture?.samplerOn !== undefined || Boolean(capture?.samples),
  Panel: Cpu,
};
