// The holders view's part of the address.
import { param, perRun, textParam } from "../state/url";

const scanNumber = (key: string) =>
  perRun(param<number | undefined>(key, undefined, (text) => (/^[1-9]\d{0,8}$/.test(text) ? Number(text) : undefined)));

/** Without it, the latest scan is shown. */
export const chosenScan = scanNumber("scan");
/** The scan to compare with. */
export const baseScan = scanNumber("since");
export const selectedHolder = perRun(textParam("holder"));

/** Older choices are forgotten, so that the address stays short. */
const MAX_KEYS = 100;

const keys = (key: string) =>
  perRun(
    param<readonly string[] | undefined>(
      key,
      undefined,
      (text) => text.split("."),
      (list) => list.slice(-MAX_KEYS).join("."),
    ),
  );

/** The rows that the user has opened and closed. The server opens the largest by itself. */
export const opened = keys("open");
export const closed = keys("closed");
