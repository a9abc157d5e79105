import { signedIn } from "../state/session";
import { choiceParam, flagParam, numberParam, param, textParam } from "../state/url";

/** The empty text is a version too: that of programs which name none. */
const versionParam = (key: string) => param<string | undefined>(key, undefined, (text) => text);

export const page = choiceParam("page", ["runs", "fleet"]);
export const app = textParam("fleet.app");
export const lastSeconds = numberParam("fleet.last", 900);
export const runningOnly = flagParam("fleet.running");
export const version = versionParam("fleet.version");
export const base = versionParam("fleet.base");
/** As `name=value`. */
export const label = textParam("fleet.label");
export const sort = choiceParam("fleet.sort", ["live-bytes", "allocations", "allocated-bytes", "cpu-samples"]);
export const site = textParam("fleet.site");

export const showsFleet = () => page.value === "fleet" && signedIn()?.fleet === true;

export function summaryRoute(name: string): string {
  const query = new URLSearchParams({ app: name, last_s: `${lastSeconds.value}`, sort: sort.value, limit: "500" });
  if (runningOnly.value) query.set("running", "true");
  if (label.value) query.set("label", label.value);
  if (version.value !== undefined) query.set("version", version.value);
  if (version.value !== undefined && base.value !== undefined) query.set("base", base.value);
  return `api/fleet?${query}`;
}

/** Whether two routes ask for the same figures, in whatever order. */
export const isSameQuestion = (a: string, b: string) => a.replace(/&sort=[^&]*/, "") === b.replace(/&sort=[^&]*/, "");
