// Whether this browser may use the server. The token goes to the server once, and a cookie that scripts cannot
// read stands in for it afterwards, so it is never in the address or in storage.
import { effect, signal } from "@preact/signals";
import { connection, serverUrl } from "../net/connection";

const RECHECK_MS = 3000;

interface Session {
  needs_token: boolean;
  /** The server writes to ClickHouse, and so has a Fleet page. */
  fleet: boolean;
  /** The server has no room for another viewer. */
  full: boolean;
}

/** `undefined` until the server has answered. */
export const session = signal<Session | "signed-out" | undefined>(undefined);

export const signedIn = () => (typeof session.value === "object" ? session.value : undefined);

async function check() {
  const response = await fetch(serverUrl("session")).catch(() => undefined);
  if (response?.status === 401) session.value = "signed-out";
  else if (response?.ok) session.value = await response.json();
}

/** A websocket that is refused cannot tell why, so this asks. */
export function watchSession() {
  effect(() => {
    check();
    if (connection.value !== "lost") return;
    const timer = setInterval(check, RECHECK_MS);
    return () => clearInterval(timer);
  });
}

/** Gives what went wrong, if anything did. */
export async function signIn(token: string): Promise<string | undefined> {
  if (!/^[!-~]+$/.test(token)) return "A token has only ASCII letters, digits and signs, and no spaces.";
  const headers = { Authorization: `Bearer ${token}` };
  const response = await fetch(serverUrl("session"), { method: "POST", headers }).catch(() => undefined);
  if (!response) return "The server does not answer.";
  if (response.status === 401) return "That is not this server's token.";
  if (!response.ok) {
    const reason: string = (await response.json().catch(() => ({}))).error ?? response.statusText;
    return `${reason.charAt(0).toUpperCase()}${reason.slice(1)}.`;
  }
  await check();
  if (session.value === "signed-out") return "The token is right, but this browser does not keep the cookie.";
  location.reload();
}

export async function signOut() {
  await fetch(serverUrl("session"), { method: "DELETE" });
  location.reload();
}
