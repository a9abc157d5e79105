import { textParam } from "./url";

/** The id of the open view; "" for the first. */
export const activeView = textParam("view");
