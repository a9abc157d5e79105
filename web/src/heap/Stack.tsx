import { useState } from "preact/hooks";
import { abridge, plural } from "../lib/format";
import { keyOf } from "../lib/names";
import { CopyButton } from "../ui/controls";
import { FunctionName } from "../ui/FunctionName";
import { type Frame, place } from "./SiteName";
import { SourcePeek } from "./Source";

const asText = (frames: readonly Frame[]) =>
  frames.map(({ function: name, file, line }) => (file ? `${name}\n    at ${file}:${line}` : name)).join("\n");

interface Props {
  /** Innermost first. */
  frames: readonly Frame[];
  /** The key of the function whose frame is selected at first. */
  chosen: string | undefined;
  withSource?: boolean;
}

/** A whole call stack. Each run of runtime frames is one line until it is opened. */
export function Stack({ frames, chosen, withSource = true }: Props) {
  const first = frames.findIndex((frame) => keyOf(frame) === chosen);
  const [opened, setOpened] = useState<readonly number[]>([]);
  const [picked, setPicked] = useState<number>();
  const selected = picked ?? first;

  const groups: { start: number; folded: boolean; frames: Frame[] }[] = [];
  frames.forEach((frame, index) => {
    const folded = frame.runtime && index !== first;
    const last = groups.at(-1);
    if (last?.folded === folded) last.frames.push(frame);
    else groups.push({ start: index, folded, frames: [frame] });
  });

  const line = (frame: Frame, index: number) => (
    <li key={index}>
      <button
        type="button"
        class={frame.runtime ? "frame muted" : "frame"}
        aria-current={index === selected}
        title={abridge(frame.function) + (frame.file && `\n${abridge(frame.file)}:${frame.line}`)}
        onClick={() => setPicked(index === selected ? -1 : index)}
      >
        <FunctionName of={frame} />
        {frame.inlined && <span class="inlined">inlined</span>}
        <span class="place clip">{place(frame)}</span>
      </button>
      {withSource && index === selected && frame.file && <SourcePeek frame={frame} />}
    </li>
  );
  return (
    <section class="detail-section">
      <header>
        <h3 class="heading">Call stack</h3>
        <CopyButton text={asText(frames)} title="Copy the stack with full names" />
      </header>
      <ol aria-label="Call stack">
        {groups.flatMap(({ start, folded, frames }) =>
          folded && !opened.includes(start) ? (
            <li key={start}>
              <button type="button" class="frame folded" onClick={() => setOpened([...opened, start])}>
                {plural(frames.length, "runtime frame")}
              </button>
            </li>
          ) : (
            frames.map((frame, offset) => line(frame, start + offset))
          ),
        )}
      </ol>
    </section>
  );
}
