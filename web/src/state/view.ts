import type { ComponentType } from "preact";
import type { Run } from "./runs";
import { textParam } from "./url";

/** The id of the open view; "" for the first. */
export const activeView = textParam("view");

/** One tab of the dashboard. views.ts lists them. */
export interface View {
  /** Its name in the address. */
  id: string;
  title: string;
  /** A view is hidden for a run that has no data for it. */
  available(run: Run): boolean;
  /** Rendered in a flex column that fills the page below the tabs; made anew for each run. */
  Panel: ComponentType<{ run: Run }>;
}
