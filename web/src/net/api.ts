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

export async function deleteRun(id: string) {
  await call(runUrl(id), { method: "DELETE" });
}
