import { abridge } from "../lib/format";
import { shortName } from "../lib/names";
import { palette } from "../state/theme";
import { nameColour } from "./paint";

/** A function's short name, after the colour that it has in flame graphs. */
export function FunctionName({ name }: { name: string }) {
  return (
    <>
      <i class="swatch" style={{ color: nameColour(name, palette.value.dark) }} />
      <span class="name clip" title={abridge(name)}>
        {shortName(name)}
      </span>
    </>
  );
}
