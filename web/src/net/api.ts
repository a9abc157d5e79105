// The few things that go over HTTP instead of the websocket.
import { serverUrl } from "./connection";

export const runUrl = (id: string, rest = "") => serverUrl(`api/runs/${encodeURIComponent(id)}${rest}`);

/** Rejects with the server's own words. */
async function call(url: URL, init: RequestInit): Promise<Response> {
  const response = await fetch(url, init);
  if (response.ok) return response;
  const isJson = response.headers.get("content-type")?.includes("json");
  throw new Error((isJson ? (await response.json()).error : await response.text()) || response.statusText);
}

export const getJson = async <T>(route: string, signal: AbortSignal): Promise<T> =>
  (await call(serverUrl(route), { signal })).json();

export async function deleteRun(id: string) {
  await call(runUrl(id), { method: "DELETE" });
}

/** Gives the id of the run that the file became. */
export async function importFile(file: File): Promise<string> {
  const url = serverUrl(`api/imports?${new URLSearchParams({ name: file.name })}`);
  return (await (await call(url, { method: "POST", body: file })).json()).id;
}

/**
 * Downloads an export under the server's name for it, and gives the notes on what it lacks.
 * A plain link could show neither those nor why one is refused.
 */
export async function downloadExport(id: string, options: Record<string, string | number | undefined>) {
  const url = runUrl(id, "/export");
  for (const [key, value] of Object.entries(options)) if (value !== undefined) url.searchParams.set(key, String(value));
  const response = await call(url, {});
  const link = document.createElement("a");
  link.download = /filename="([^"]*)"/.exec(response.headers.get("content-disposition") ?? "")?.[1] ?? "";
  link.href = URL.createObjectURL(await response.blob());
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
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
