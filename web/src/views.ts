import type { View } from "./shell/view";

/** The tabs, in order. The number keys open them. */
export const views: readonly View[] = [];
