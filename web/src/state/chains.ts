// Which chains of frames are unfolded, in flame graphs and call trees alike.
import { computed } from "@preact/signals";
import { crateOf, type Shown } from "../lib/names";
import { currentRun } from "./runs";
import { textParam } from "./url";

/** "all", or the keys of chains between dots. */
export const unfolded = textParam("unfold");

export const isUnfolded = (key: string) => unfolded.value === "all" || unfolded.value.split(".").includes(key);

export const unfold = (key: string) => unfolded.set(unfolded.value ? `${unfolded.value}.${key}` : key);

export const toggleChains = () => unfolded.set(unfolded.value ? "" : "all");

const ownCrate = computed(() => currentRun.value?.app.replaceAll("-", "_") || undefined);

/** Functions of the crate that the program is named after are never folded. */
export const isOwn = (shown: Shown) => crateOf(shown) === ownCrate.value;
