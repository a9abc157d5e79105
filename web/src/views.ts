import { blocksView } from "./heap/BlocksView";
import { compareView } from "./heap/CompareView";
import { heapView } from "./heap/HeapView";
import { statisticsView } from "./heap/StatisticsView";
import { holdersView } from "./holders/HoldersView";
import { processesView } from "./process/ProcessesView";
import { residentView } from "./process/ResidentView";
import type { View } from "./state/view";
import { cpuView } from "./time/CpuView";
import { timelineView } from "./time/TimelineView";
import { waitsView } from "./time/WaitsView";

/** The tabs, in order. The number keys open them. */
export const views: readonly View[] = [
  heapView,
  timelineView,
  cpuView,
  waitsView,
  statisticsView,
  blocksView,
  compareView,
  residentView,
  processesView,
  holdersView,
];
