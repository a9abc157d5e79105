import { abridge } from "../lib/format";
import { keyOf, type Shown } from "../lib/names";
import { palette } from "../state/theme";
import { nameColour } from "./paint";

/** A function's short name, after the colour that it has in flame graphs. */
export function FunctionName({ of }: { of: Shown }) {
  return (
    <>
      <i class="swatch" style={{ color: nameColour(of, palette.value.dark) }} />
      <span class="name clip" title={abridge(keyOf(of))}>
        {abridge(of.shortName, 160)}
      </span>
    </>
  );
}
