import type { Flame } from "../generated/heapline/v1/view_pb";
import type { CallNodes } from "../lib/chains";
import type { FlameBox } from "../lib/flame-layout";
import { formatPercent } from "../lib/format";
import type { Plain } from "../net/messages";
import { search } from "../state/filters";
import type { Measure } from "../state/questions";
import { navigate } from "../state/url";
import { Facts } from "../ui/Facts";
import { FlameGraph } from "../ui/FlameGraph";
import { changeColour } from "../ui/paint";
import { liesAlong, namesTo } from "./flame-data";
import type { Frame } from "./SiteName";
import { focus, inverted, NOTHING_SELECTED, selectedBox } from "./state";

interface Props {
  flame: Plain<Flame>;
  nodes: CallNodes;
  measure: Measure;
  /** The selected site's stack, which stands out. */
  stack?: readonly Frame[];
}

export function HeapFlame({ flame, nodes, measure, stack }: Props) {
  const value = (box: FlameBox) => flame.value[box.node + 1] ?? 0;
  const matches = (box: FlameBox) => flame.functions[flame.function[box.node + 1] ?? 0]?.matches === true;
  const searching = search.value !== "" && flame.functions.some((entry) => entry.matches);
  const isChange = measure.id.startsWith("growth");
  return (
    <FlameGraph
      label={measure.label}
      nodes={nodes}
      keep={(box) => (inverted.value && box.depth <= 2) || (searching && matches(box))}
      focus={focus.value}
      onFocus={(key) => focus.set(key)}
      selected={selectedBox.value || undefined}
      onSelect={({ key }) => navigate({ ...NOTHING_SELECTED, ...selectedBox.patch(key) }, "replace")}
      highlight={(box) => (stack ? liesAlong(namesTo(box) ?? [], stack) : !searching || matches(box))}
      colour={(box, colours) =>
        isChange && box.parent ? changeColour(value(box) / (box.total || 1), colours) : undefined
      }
      caption={(box) => measure.format(box.parent ? value(box) : flame.total)}
      describe={(box) => (
        <Facts
          rows={[
            [
              measure.label,
              measure.format(value(box)) + (isChange ? "" : ` · ${formatPercent(value(box), flame.total)}`),
            ],
            !inverted.value && ["In the function itself", measure.format(flame.selfValue[box.node + 1] ?? 0)],
          ]}
        />
      )}
    />
  );
}
