import type { View } from "../state/view";
import { leadingKind, saved } from "./answers";
import { savedCompareView } from "./SavedCompare";
import { savedHeapView } from "./SavedHeap";
import { savedHoldersView } from "./SavedHolders";
import { savedLocksView } from "./SavedLocks";
import { savedCpuView, savedWaitsView } from "./SavedTime";

/** The tabs of an exported page. The first is what it was made for. */
export function savedViews(): View[] {
  const all = [savedCompareView, savedHeapView, savedCpuView, savedWaitsView, savedLocksView, savedHoldersView];
  if (leadingKind() !== "cpu") return all;
  return [...new Set([saved("cpu")[0]?.query.clock ? savedWaitsView : savedCpuView, ...all])];
}
