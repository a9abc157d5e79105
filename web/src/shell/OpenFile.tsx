import { signal } from "@preact/signals";
import { useEffect, useRef, useState } from "preact/hooks";
import { deleteRun, importFile } from "../net/api";
import { showMessage } from "../state/message";
import { openAfresh, type Run } from "../state/runs";
import { Button, Select } from "../ui/controls";
import { Icon } from "../ui/Icon";

/** The files that this page has opened, by run, in case one is to be read as something else. */
const opened = signal<Record<string, File>>({});

const FOLDED_METRICS = [
  { value: "", label: "Choose" },
  { value: "cpu-samples", label: "CPU samples" },
  { value: "live-bytes", label: "Live bytes" },
  { value: "live-blocks", label: "Live blocks" },
  { value: "allocations", label: "Allocations" },
  { value: "allocated-bytes", label: "Allocated bytes" },
  { value: "peak-bytes", label: "Peak bytes" },
];

/** For the server's warning about folded stacks of unknown meaning, the choice that settles it. */
export function metricChoice(run: Run, warning: string) {
  const file = opened.value[run.id];
  if (!file || !warning.startsWith("The file does not say what it counts.")) return undefined;
  const reopen = async (metric: string) => {
    try {
      openAfresh(await importFile(file, metric));
      await deleteRun(run.id);
    } catch (error) {
      showMessage(`Could not open ${file.name} again: ${(error as Error).message}`);
    }
  };
  return (
    <>
      <span>The file does not say what it counts, so it is shown as CPU samples.</span>
      <Select label="It counts" value="" options={FOLDED_METRICS} onChange={reopen} />
      <span class="spacer" />
    </>
  );
}

async function openFiles(files: readonly File[]) {
  const failures = [];
  for (const file of files) {
    showMessage(`Reading ${file.name}…`);
    try {
      const id = await importFile(file);
      opened.value = { ...opened.value, [id]: file };
      openAfresh(id);
    } catch (error) {
      const reason = (error as Error).message;
      failures.push(reason.includes(file.name) ? reason : `Could not open ${file.name}: ${reason}`);
    }
  }
  showMessage(failures.join(" "));
}

export function OpenFileButton() {
  const input = useRef<HTMLInputElement>(null);
  return (
    <>
      <Button icon="folder" title="Open a file, or drop one on the page" onClick={() => input.current?.click()} />
      <input
        ref={input}
        type="file"
        multiple
        hidden
        onChange={({ currentTarget }) => {
          openFiles([...(currentTarget.files ?? [])]);
          currentTarget.value = "";
        }}
      />
    </>
  );
}

/** Covers the page while files are dragged over it. */
export function DropTarget() {
  const [dragging, setDragging] = useState(false);
  useEffect(() => {
    const listening = new AbortController();
    const on = (type: "dragover" | "dragleave" | "drop", handle: (event: DragEvent) => void) => {
      const listener = (event: DragEvent) => {
        if (!event.dataTransfer?.types.includes("Files")) return;
        event.preventDefault();
        handle(event);
      };
      addEventListener(type, listener, { signal: listening.signal });
    };
    on("dragover", () => setDragging(true));
    on("dragleave", (event) => setDragging(event.relatedTarget !== null));
    on("drop", (event) => {
      setDragging(false);
      openFiles([...(event.dataTransfer?.files ?? [])]);
    });
    return () => listening.abort();
  }, []);
  if (!dragging) return null;
  return (
    <div class="drop-target">
      <Icon name="folder" />
      Drop to open
    </div>
  );
}
