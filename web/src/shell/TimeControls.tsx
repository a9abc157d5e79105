import { formatDuration, formatTime } from "../lib/format";
import { span } from "../lib/range";
import { useCommands } from "../state/commands";
import { followedSeconds, following, isZoomed, pan, select, selection, show, zoom, zoomTo } from "../state/time";
import { Button, Segmented } from "../ui/controls";

const WINDOWS = [
  { value: 0, label: "All", title: "Show the whole run" },
  { value: 60, label: "1 min", title: "Show the latest minute" },
  { value: 5, label: "5 s", title: "Show the latest five seconds" },
];

export function TimeControls() {
  const range = selection.value;
  useCommands("Time", [
    { keys: ["w", "+", "="], label: "Zoom in", run: () => zoom(0.7) },
    { keys: ["s", "-"], label: "Zoom out", run: () => zoom(1 / 0.7) },
    { keys: ["a"], label: "Pan left", run: () => pan(-0.15) },
    { keys: ["d"], label: "Pan right", run: () => pan(0.15) },
    { keys: ["f"], label: "Fit the selection", run: () => zoomTo() },
    { keys: ["0"], label: "Show the whole run", run: () => show(undefined) },
    { keys: ["escape"], label: "Deselect", run: () => selection.value !== undefined && select(undefined) },
  ]);
  return (
    <div class="time-controls">
      {range && (
        <div class="range-chip number" data-testid="range">
          <strong>{formatDuration(span(range))}</strong>
          {formatTime(range.start, span(range) / 50)} – {formatTime(range.end, span(range) / 50)}
          <Button icon="close" title="Deselect (Esc)" onClick={() => select(undefined)} />
        </div>
      )}
      {following.value && (
        <Segmented label="Time shown" value={followedSeconds.value} options={WINDOWS} onChange={followedSeconds.set} />
      )}
      {isZoomed.value && (
        <>
          <Button title="Show the whole run (0)" onClick={() => show(undefined)}>
            Whole run
          </Button>
          <Button icon="left" title="Pan left (A)" onClick={() => pan(-0.3)} />
          <Button icon="right" title="Pan right (D)" onClick={() => pan(0.3)} />
        </>
      )}
      <Button icon="minus" title="Zoom out (S)" disabled={!isZoomed.value} onClick={() => zoom(2)} />
      <Button icon="plus" title="Zoom in (W)" onClick={() => zoom(0.5)} />
      <Button icon="fit" title="Fit the selection (F)" disabled={!range} onClick={() => zoomTo()} />
    </div>
  );
}
