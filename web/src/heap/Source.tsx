import { signal } from "@preact/signals";
import { createContext } from "preact";
import { useContext, useLayoutEffect, useRef, useState } from "preact/hooks";
import type { Source as SourceMessage } from "../generated/heapline/v1/view_pb";
import { abridge, formatCount } from "../lib/format";
import { storage } from "../lib/storage";
import type { Plain, Scope } from "../net/messages";
import { heapScope, survivorScope } from "../state/filters";
import { useQuery } from "../state/query";
import { type Measure, shownMeasure, shownQuestion } from "../state/questions";
import { Button, Select } from "../ui/controls";
import { Icon } from "../ui/Icon";
import type { Frame } from "./SiteName";

type Source = Plain<SourceMessage>;

const fileLink = (scheme: string) => (path: string, line: number) =>
  `${scheme}://file/${path.split(/[/\\]/).filter(Boolean).map(encodeURIComponent).join("/")}:${line}`;

const EDITORS = [
  { label: "VS Code", link: fileLink("vscode") },
  { label: "Cursor", link: fileLink("cursor") },
  { label: "Zed", link: fileLink("zed") },
  {
    label: "JetBrains",
    link: (path: string, line: number) => `idea://open?file=${encodeURIComponent(path)}&line=${line}`,
  },
] as const;

const STORAGE_KEY = "heapline-editor";
const editor = signal(EDITORS.find(({ label }) => label === storage.getItem(STORAGE_KEY)) ?? EDITORS[0]);

function EditorLink({ source }: { source: Source }) {
  if (!source.path) return null;
  return (
    <a class="editor-link" href={editor.value.link(source.path, source.line)} title={abridge(source.path)}>
      <Icon name="external" />
      Open in {editor.value.label}
    </a>
  );
}

/** What the figures beside the lines count, and how their scope differs from the filters. By default as in the heap view. */
export const LineFigures = createContext<{ measure: Measure; scope?: Scope } | undefined>(undefined);

const useMeasure = () => useContext(LineFigures)?.measure ?? shownMeasure.value;

function useSource({ function: name, file, line }: Frame, context: number) {
  const given = useContext(LineFigures);
  const usual = shownQuestion.value.survivors ? survivorScope.value : heapScope.value;
  const scope = given ? { ...heapScope.value, ...given.scope } : usual;
  const query = { function: name, file, line, context, metric: useMeasure().metric };
  return useQuery("source", query, { scope, intervalMs: 500 });
}

/** The lines with their figures; without the text, just those that have figures. */
export function Listing({ source, withCpu }: { source: Source; withCpu?: boolean }) {
  const measure = useMeasure();
  const figures = new Map(source.lines.map((line) => [line.line, line]));
  const indent = Math.min(...source.text.map((text) => text.search(/\S/)).filter((start) => start >= 0));
  const lines = source.text.length
    ? source.text.map((text, index) => ({ number: source.firstLine + index, text: text.slice(indent) }))
    : source.lines.slice(0, 200).map(({ line }) => ({ number: line, text: "" }));
  return (
    <ol class="listing" aria-label="Source" tabIndex={-1}>
      {lines.map(({ number, text }) => {
        const { value = 0, cpuSamples = 0 } = figures.get(number) ?? {};
        return (
          <li key={number} aria-current={number === source.line}>
            {withCpu && <span class="line-figure number">{cpuSamples > 0 && formatCount(cpuSamples)}</span>}
            <span class="line-figure number">{value !== 0 && measure.format(value)}</span>
            <span class="line-number">{number}</span>
            <code class={/^\s*\/\//.test(text) ? "muted" : undefined}>{abridge(text)}</code>
          </li>
        );
      })}
    </ol>
  );
}

function SourceDialog({ frame, onClose }: { frame: Frame; onClose(): void }) {
  const dialog = useRef<HTMLDialogElement>(null);
  const { answer: source } = useSource(frame, 200);
  const measure = useMeasure();
  useLayoutEffect(() => dialog.current?.showModal(), []);
  useLayoutEffect(() => {
    dialog.current?.querySelector("[aria-current=true]")?.scrollIntoView({ block: "center" });
    dialog.current?.querySelector("ol")?.focus();
  }, [source?.line]);
  const withCpu = source?.lines.some((line) => line.cpuSamples > 0);
  const choose = (chosen: (typeof EDITORS)[number]) => {
    storage.setItem(STORAGE_KEY, chosen.label);
    editor.value = chosen;
  };
  return (
    <dialog ref={dialog} class="source-dialog" aria-label="Source" closedby="any" onClose={onClose}>
      <header class="toolbar">
        <h2 class="clip">{abridge(frame.shortName, 160)}</h2>
        <span class="place clip">{abridge(frame.file)}</span>
        {source && <EditorLink source={source} />}
        <Select
          label="Editor"
          value={editor.value}
          options={EDITORS.map((value) => ({ value, label: value.label }))}
          onChange={choose}
        />
        <Button icon="close" title="Close" onClick={() => dialog.current?.close()} />
      </header>
      <p class="listing-head muted">
        {withCpu && <span>CPU samples</span>}
        <span>{measure.label}</span>
        {source?.note}
      </p>
      {source && <Listing source={source} withCpu={withCpu} />}
    </dialog>
  );
}

/** A few lines around a frame, which open into the file with the shown figure for each line. */
export function SourcePeek({ frame }: { frame: Frame }) {
  const { answer: source, error } = useSource(frame, 3);
  const [expanded, setExpanded] = useState(false);
  if (!source) return error ? <p class="source muted">{error}</p> : null;
  return (
    <div class="source">
      {source.text.length > 0 && <Listing source={source} />}
      {source.note && <p class="muted">{abridge(source.note)}</p>}
      <footer>
        <button type="button" onClick={() => setExpanded(true)}>
          {source.text.length > 0 ? "More lines" : "Figures by line"}
        </button>
        <EditorLink source={source} />
      </footer>
      {expanded && <SourceDialog frame={frame} onClose={() => setExpanded(false)} />}
    </div>
  );
}
