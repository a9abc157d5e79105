// Requests whose every failure has a cause in words, to follow "Could not save: ".
import { connection } from "./connection";

/** The server refuses in JSON or in plain text. A proxy has a page of its own, or only a status. */
export async function reasonOf(response: Response): Promise<string> {
  const type = response.headers.get("content-type") ?? "";
  const text = await response.text().catch(() => "");
  if (type.includes("json") && text.endsWith("}")) return JSON.parse(text).error ?? text;
  if (type.includes("text/plain") && text) return text;
  if (response.status === 413) return "the file is larger than the proxy takes";
  if (response.status === 504) return "the proxy gave up waiting for the server";
  if (response.status === 502 || response.status === 503) return "the server does not answer its proxy";
  return `the answer was HTTP ${response.status}`;
}

/** A browser tells no more than that the network failed. */
export function rethrowBroken(error: Error): never {
  if (error.name !== "TypeError") throw error;
  throw new Error(
    connection.peek() === "open" ? "the connection to the server broke off" : "the server does not answer",
  );
}

export async function call(url: URL, init: RequestInit = {}): Promise<Response> {
  const response = await fetch(url, init).catch(rethrowBroken);
  if (response.ok) return response;
  throw new Error(await reasonOf(response));
}
