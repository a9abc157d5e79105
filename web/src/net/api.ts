// The few things that go over HTTP instead of the websocket.
import { serverUrl } from "./connection";
import { call, rethrowBroken } from "./http";

export const runUrl = (id: string, rest = "") => serverUrl(`api/runs/${encodeURIComponent(id)}${rest}`);

export const getJson = async <T>(route: string, signal: AbortSignal): Promise<T> =>
  (await call(serverUrl(route), { signal })).json().catch(rethrowBroken);

export async function deleteRun(id: string) {
  await call(runUrl(id), { method: "DELETE" });
}

/** Gives the id of the run that the file became. */
export async function importFile(file: File, foldedMetric?: string): Promise<string> {
  // Sending what cannot be read would look like a fault of the network.
  const reader = file.stream().getReader();
  await reader.read().catch(() => Promise.reject(new Error("it is a folder, or cannot be read")));
  await reader.cancel();
  const query = new URLSearchParams({ name: file.name, ...(foldedMetric && { folded_metric: foldedMetric }) });
  const url = serverUrl(`api/imports?${query}`);
  return (await (await call(url, { method: "POST", body: file })).json()).id;
}

function download(address: string, name = "") {
  Object.assign(document.createElement("a"), { href: address, download: name }).click();
}

/** A recording may be too large to pass through the page, but a link alone would not tell why it fails. */
export async function saveRun(id: string) {
  const url = runUrl(id, "/recording");
  await (await call(url)).body?.cancel();
  download(url.href);
}

export type ExportOptions = Record<string, string | number | boolean | readonly string[] | undefined>;

/**
 * Downloads an export under the server's name for it, and gives the notes on what it lacks.
 * A plain link could show neither those nor why one is refused.
 */
export async function downloadExport(id: string, options: ExportOptions) {
  const url = runUrl(id, "/export");
  for (const [field, values] of Object.entries(options)) {
    const key = field.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`);
    for (const value of [values ?? []].flat()) url.searchParams.append(key, String(value));
  }
  const response = await call(url);
  const address = URL.createObjectURL(await response.blob().catch(rethrowBroken));
  download(address, /filename="([^"]*)"/.exec(response.headers.get("content-disposition") ?? "")?.[1]);
  setTimeout(() => URL.revokeObjectURL(address), 60_000);
  return response.headers.get("heapline-note")?.split(", ").map(decodeURIComponent) ?? [];
}

export interface CaptureChange {
  zones?: boolean;
  sampler?: "start" | "stop" | "resume";
  heap?: "off" | "sampled" | "exact";
  duration_ns?: number;
  scan?: boolean;
}

export async function changeCapture(id: string, change: CaptureChange) {
  const headers = { "content-type": "application/json" };
  await call(runUrl(id, "/capture"), { method: "POST", headers, body: JSON.stringify(change) });
}
