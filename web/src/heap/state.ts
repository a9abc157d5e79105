// The heap view's part of the address.
import { computed } from "@preact/signals";
import { GROUPS } from "../state/filters";
import { choiceParam, flagParam, navigate, param, perRun, textParam } from "../state/url";

export const groupParam = textParam("group");
export const group = computed(() => GROUPS.find(({ id }) => id === groupParam.value) ?? GROUPS[0]);

/** A measure's id or "name"; empty for the question's own figure. */
export const sort = textParam("sort");
export const reversed = flagParam("reverse");

export const layout = choiceParam("layout", ["both", "flame", "table"]);
export const inverted = flagParam("invert");
export const withRuntime = flagParam("runtime");
export const hideFindings = flagParam("hide.findings");
export const focus = textParam("focus");

/** The key of the selected row, or else of the selected box of the flame graph. */
export const selectedRow = perRun(param<string | undefined>("row", undefined, (text) => text));
export const selectedBox = textParam("box");

/** The list of blocks has all that are live at the end of the range, and not only those born in it. */
export const allBlocks = flagParam("blocks.all");

export const NOTHING_SELECTED = { ...selectedRow.patch(undefined), ...selectedBox.patch("") };

/** The table and the flame graph follow a live run on every other frame of a 60 Hz screen. */
export const PROMPT_MS = 25;

export const selectRow = ({ key }: { key: string }) =>
  navigate({ ...NOTHING_SELECTED, ...selectedRow.patch(key) }, "replace");
export const deselect = () => navigate(NOTHING_SELECTED, "replace");
