import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { foldFrames } from "../lib/folding";
import { abridge, plural } from "../lib/format";
import { keyOf } from "../lib/names";
import { isSaved } from "../state/runs";
import { CopyButton } from "../ui/controls";
import { FunctionName } from "../ui/FunctionName";
import { type Frame, place } from "./SiteName";
import { SourcePeek } from "./Source";

const asText = (frames: readonly Frame[]) =>
  frames.map(({ function: name, file, line }) => (file ? `${name}\n    at ${file}:${line}` : name)).join("\n");

const peek = (frame: Frame) => !isSaved() && <SourcePeek frame={frame} />;

interface Props {
  /** Innermost first. */
  frames: readonly Frame[];
  /** The key of the function whose frame is selected at first. */
  chosen: string | undefined;
  /** What is shown under the selected frame; by default its source, from the server. */
  source?(frame: Frame): ComponentChildren;
}

/** A whole call stack. A run of libraries' frames has one line for each library until it is opened. */
export function Stack({ frames, chosen, source = peek }: Props) {
  const named = frames.findIndex((frame) => keyOf(frame) === chosen);
  const first = named < 0 ? frames.findIndex(({ blamed }) => blamed) : named;
  const [opened, setOpened] = useState<readonly number[]>([]);
  const [picked, setPicked] = useState<number>();
  // A task has no line of its own, so the one that spawns it is shown.
  const spawner = frames.findIndex(
    ({ file, runtime, library }, index) => index > first && file && !runtime && !library,
  );
  const selected = picked ?? (frames[first]?.function.endsWith("::{task}") && spawner > 0 ? spawner : first);

  const lines = foldFrames(frames, (index) => index === first || opened.includes(index));
  const open = (run: number) => {
    const folds = lines.flatMap((fold) => (typeof fold !== "number" && fold.run === run ? fold.indices : []));
    setOpened([...opened, ...folds]);
  };

  const line = (frame: Frame, index: number) => (
    <li key={index}>
      <button
        type="button"
        class={frame.runtime || frame.library ? "frame muted" : "frame"}
        aria-current={index === selected}
        title={abridge(frame.function) + (frame.file && `\n${abridge(frame.file)}:${frame.line}`)}
        onClick={() => setPicked(index === selected ? -1 : index)}
      >
        <FunctionName of={frame} />
        {frame.inlined && <span class="inlined">inlined</span>}
        <span class="place clip">{place(frame)}</span>
      </button>
      {index === selected && frame.file && source(frame)}
    </li>
  );
  return (
    <section class="detail-section">
      <header>
        <h3 class="heading">Call stack</h3>
        <CopyButton text={asText(frames)} title="Copy the stack with full names" />
      </header>
      <ol aria-label="Call stack">
        {lines.map((fold) =>
          typeof fold === "number" ? (
            line(frames[fold] as Frame, fold)
          ) : (
            <li key={fold.indices[0]}>
              <button type="button" class="frame folded" onClick={() => open(fold.run)}>
                {fold.library
                  ? `${plural(fold.indices.length, "frame")} in ${abridge(fold.library, 60)}`
                  : plural(fold.indices.length, "runtime frame")}
              </button>
            </li>
          ),
        )}
      </ol>
    </section>
  );
}
