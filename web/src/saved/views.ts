import type { View } from "../state/view";
import { leadingKind } from "./answers";
import { savedCompareView } from "./SavedCompare";
import { savedCpuView } from "./SavedCpu";
import { savedHeapView } from "./SavedHeap";
import { savedHoldersView } from "./SavedHolders";

/** The tabs of an exported page. The first is what it was made for. */
export const savedViews = (): View[] =>
  leadingKind() === "cpu"
    ? [savedCpuView, savedHeapView, savedHoldersView]
    : [savedCompareView, savedHeapView, savedCpuView, savedHoldersView];
