import { computed, signal } from "@preact/signals";

export interface Run {
  id: string;
  live: boolean;
  durationNs: number;
}

export const runs = signal<readonly Run[]>([]);

export const currentRun = computed(() => runs.value[0]);
