import { useState } from "preact/hooks";
import type { ScanSummary } from "../generated/heapline/v1/view_pb";
import { Filters, PoolPicker } from "../heap/Filters";
import { formatDuration, formatTime } from "../lib/format";
import { changeCapture } from "../net/api";
import type { Plain } from "../net/messages";
import { useCommands } from "../state/commands";
import { showMessage } from "../state/message";
import type { Run } from "../state/runs";
import { pausedAt } from "../state/time";
import { navigate } from "../state/url";
import { Button, Select } from "../ui/controls";
import { baseScan, chosenScan } from "./state";

export type Scan = Plain<ScanSummary>;

export const scanMoment = ({ atExit, timeNs }: Scan) => (atExit ? "at the exit" : `at ${formatTime(timeNs, 1e8)}`);

/** Asks the running program for a scan, and tells whether one is due. `undefined` if it takes no such request. */
export function useScanner({ id, live, overview }: Run) {
  const latest = overview.scan?.number ?? 0;
  // The program says that it is busy only a moment after it was asked.
  const [askedAfter, setAskedAfter] = useState<number>();
  const busy = overview.capture?.scanning === true || askedAfter === latest;
  const start = () => {
    if (busy) return;
    setAskedAfter(latest);
    // A paused view keeps to the scans before the pause, unless another is chosen.
    chosenScan.set(pausedAt.value === undefined ? undefined : latest + 1, "replace");
    changeCapture(id, { scan: true }).catch((error) => {
      setAskedAfter(undefined);
      showMessage(`Could not scan: ${error.message}`);
    });
  };
  const scanner = live && overview.capture?.canScan ? { busy, start } : undefined;
  useCommands("Holders", scanner ? [{ keys: ["r"], label: "Scan the heap", run: start }] : []);
  return scanner;
}

type Scanner = NonNullable<ReturnType<typeof useScanner>>;

export function ScanButton({ busy, start }: Scanner) {
  return (
    <Button primary disabled={busy} title="Follow every pointer in the running program (R)" onClick={start}>
      {busy && <i class="spinner" />}
      {busy ? "Scanning…" : "Scan now"}
    </Button>
  );
}

interface Props {
  run: Run;
  scanner: Scanner | undefined;
  scans: readonly Scan[];
  shown: Scan;
  base: Scan | undefined;
}

export function ScanToolbar({ run, scanner, scans, shown, base }: Props) {
  const option = (scan: Scan) => ({
    value: scan.number as number | undefined,
    label: `${scan.number}, ${scanMoment(scan)}${scan.refusal && " (refused)"}`,
  });
  const earlier = scans.filter(({ number, refusal }) => number < shown.number && !refusal).reverse();
  const choose = (number: number | undefined) =>
    navigate(chosenScan.patch(number === scans.at(-1)?.number && pausedAt.value === undefined ? undefined : number));
  const toggleBase = () => baseScan.set(base ? undefined : earlier[0]?.number);
  useCommands("Holders", [{ keys: ["b"], label: "Compare with the scan before, or stop", run: toggleBase }]);
  return (
    <div class="toolbar">
      {scanner && <ScanButton {...scanner} />}
      <PoolPicker run={run} />
      <Select label="Scan" value={shown.number} options={scans.map(option).reverse()} onChange={choose} />
      {earlier.length > 0 && (
        <Select
          label="Compare with"
          value={base?.number}
          options={[{ value: undefined, label: "Nothing" }, ...earlier.map(option)]}
          onChange={baseScan.set}
        />
      )}
      {!shown.atExit && !shown.refusal && (
        <span class="muted small" title={`The whole scan took ${formatDuration(shown.durationNs)}`}>
          Paused the program for {formatDuration(shown.pausedNs)}
        </span>
      )}
      <Filters />
    </div>
  );
}
