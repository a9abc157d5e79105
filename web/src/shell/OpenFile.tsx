import { useEffect, useRef, useState } from "preact/hooks";
import { importFile } from "../net/api";
import { showMessage } from "../state/message";
import { openAfresh } from "../state/runs";
import { Button } from "../ui/controls";
import { Icon } from "../ui/Icon";

async function openFiles(files: readonly File[]) {
  const failures = [];
  for (const file of files) {
    showMessage(`Reading ${file.name}…`);
    try {
      openAfresh(await importFile(file));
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
