import type { ComponentChildren } from "preact";
import { useErrorBoundary, useLayoutEffect, useRef } from "preact/hooks";
import { isAsking } from "../net/subscription";
import { useCommands } from "../state/commands";
import type { Run } from "../state/runs";
import { activeView, type View } from "../state/view";
import { Button } from "../ui/controls";
import { focusView } from "../ui/focus";
import { Empty } from "../ui/notices";

/** A fault in one view leaves the rest of the page working. */
function Guarded({ view, run }: { view: View; run: Run }) {
  const [error, retry] = useErrorBoundary((thrown) => console.error(thrown));
  if (!error) return <view.Panel run={run} />;
  return (
    <Empty title="This view failed">
      <code>{String(error)}</code>
      <Button onClick={retry}>Try again</Button>
    </Empty>
  );
}

/** It stays unseen unless an answer is slow. */
function Progress() {
  return isAsking.value ? <i class="progress" title="Waiting for the server's answer" /> : null;
}

const DIGIT_KEYS = 9;

interface Props {
  run: Run;
  views: readonly View[];
  /** What stands beside the tabs. */
  controls: ComponentChildren;
}

/** The tabs and the open view. */
export function Workspace({ run, views, controls }: Props) {
  const available = views.filter((view) => view.available(run));
  const active = available.find((view) => view.id === activeView.value) ?? available[0];
  const open = (view: View) => activeView.set(view === views[0] ? "" : view.id);
  useCommands(
    "Views",
    available
      .slice(0, DIGIT_KEYS)
      .map((view, index) => ({ keys: [String(index + 1)], label: view.title, run: () => open(view) })),
  );
  // A row or a link that opens another view takes the focus with it as it goes.
  const panel = useRef<HTMLDivElement>(null);
  const hadFocus = panel.current?.contains(document.activeElement);
  useLayoutEffect(() => {
    if (hadFocus) focusView(panel.current);
  }, [active?.id]);
  const onTabKey = ({ key, currentTarget }: KeyboardEvent) => {
    const step = { ArrowRight: 1, ArrowLeft: -1 }[key];
    if (!step || !active) return;
    const tab = (currentTarget as Element).children[
      (available.indexOf(active) + step + available.length) % available.length
    ];
    if (!(tab instanceof HTMLElement)) return;
    tab.focus();
    tab.click();
  };
  return (
    <main class="fill workspace">
      <nav class="tabs">
        <div role="tablist" onKeyDown={onTabKey}>
          {available.map((view, index) => (
            <button
              key={view.id}
              type="button"
              role="tab"
              title={index < DIGIT_KEYS ? `${view.title} (${index + 1})` : view.title}
              aria-selected={view === active}
              tabIndex={view === active ? 0 : -1}
              onClick={() => open(view)}
            >
              {view.title}
            </button>
          ))}
        </div>
        {controls}
        <Progress />
      </nav>
      <div ref={panel} class="fill" role="tabpanel" aria-label={active?.title}>
        {active ? (
          <Guarded key={active.id} view={active} run={run} />
        ) : (
          <Empty title="This run holds nothing to show">It has no allocations, zones or CPU samples.</Empty>
        )}
      </div>
    </main>
  );
}
