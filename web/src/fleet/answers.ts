// What `api/fleet` answers (server/src/fleet/summary.rs), and how the page keeps asking.
import { useEffect, useState } from "preact/hooks";
import { NAMELESS, type Shown } from "../lib/names";
import { getJson } from "../net/api";

const REFRESH_MS = 5000;

export interface FleetApp {
  name: string;
  processes: number;
}

export interface Place {
  key: string;
  /** Innermost first. */
  frames: string[];
  short_names: string[];
}

export const functionsOf = ({ frames, short_names }: Place): Shown[] =>
  frames.map((name, index) => ({ ...NAMELESS, function: name, shortName: short_names[index] ?? name }));

export interface Site extends Place {
  processes: number;
  live_bytes: number;
  live_blocks: number;
  max_live_bytes: number;
  allocations_per_second: number;
  bytes_per_second: number;
  cpu_samples_per_second: number;
}

export interface SiteChange extends Place {
  base_mean_bytes: number;
  mean_bytes: number;
  change_bytes: number;
}

export interface Process {
  run: string;
  link: string;
  host: string;
  process_id: number;
  version: string;
  labels: Record<string, string>;
  running: boolean;
  uptime_s: number;
  live_bytes: number;
  median_live_bytes: number;
  outlier: boolean;
}

export interface Version {
  version: string;
  processes: number;
  running: number;
  live_bytes: number;
}

export interface Point {
  version: string;
  unix_s: number;
  mean_live_bytes: number;
  max_live_bytes: number;
}

export interface Difference {
  base: Version;
  version: Version;
  sites: SiteChange[];
}

export interface Summary {
  app: string;
  processes: number;
  running: number;
  live_bytes: number;
  estimated: boolean;
  partial: number;
  sites: Site[];
  outliers: Process[];
  largest: Process[];
  ended: Process[];
  versions: Version[];
  labels: Record<string, string[]>;
  history: Point[];
  difference?: Difference;
}

export interface Status {
  waiting: number;
  lost: number;
  error: string | null;
}

export const versionName = (version: string) => version || "no version";

export const meanBytes = ({ live_bytes, processes }: Omit<Version, "version">) => live_bytes / Math.max(processes, 1);

/** Asks again and again. The last answer stays, with the route that it is for, until there is a new one. */
export function usePolled<T>(route: string | undefined) {
  const [state, setState] = useState<{ answer?: T; route?: string; error?: string; failed?: string }>({});
  useEffect(() => {
    if (route === undefined) return;
    const left = new AbortController();
    let timer: ReturnType<typeof setTimeout> | undefined;
    const ask = async () => {
      try {
        setState({ answer: await getJson<T>(route, left.signal), route });
      } catch (error) {
        if (left.signal.aborted) return;
        // Figures for another question would mislead.
        setState((last) => ({ ...(last.route === route && last), error: (error as Error).message, failed: route }));
      }
      timer = setTimeout(ask, REFRESH_MS);
    };
    ask();
    return () => {
      left.abort();
      clearTimeout(timer);
    };
  }, [route]);
  return state.failed === route ? state : { ...state, error: undefined };
}
