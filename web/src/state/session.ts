// Whether this browser may use the server. The token goes to the server once, and a cookie that scripts cannot
// read stands in for it afterwards, so it is never in the address or in storage.
import { effect, signal, untracked } from "@preact/signals";
import { asSentence } from "../lib/format";
import { storage } from "../lib/storage";
import { connection, serverUrl } from "../net/connection";
import { reasonOf } from "../net/http";

const RECHECK_MS = 3000;
const SIGN_OUT_LIMIT_MS = 5000;

/** In storage from a click on "Sign out" until the server has heard of it, since only the server can end the cookie. */
const SIGNING_OUT = `heapline-signing-out ${serverUrl("session").pathname}`;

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

/** The user has signed out, and the server could not yet be told. */
export const signOutWaits = signal(false);

async function finishSigningOut() {
  const request = { method: "DELETE", signal: AbortSignal.timeout(SIGN_OUT_LIMIT_MS) };
  const response = await fetch(serverUrl("session"), request).catch(() => undefined);
  signOutWaits.value = !(response?.ok || response?.status === 401);
  if (!signOutWaits.value) storage.removeItem(SIGNING_OUT);
}

async function check() {
  if (storage.getItem(SIGNING_OUT)) {
    session.value = "signed-out";
    await finishSigningOut();
    if (signOutWaits.peek()) return;
  }
  // Another tab may have got through.
  signOutWaits.value = false;
  const response = await fetch(serverUrl("session")).catch(() => undefined);
  if (response?.status === 401) session.value = "signed-out";
  else if (response?.ok) {
    const answer: Session = await response.json();
    if (!storage.getItem(SIGNING_OUT)) session.value = answer;
  }
}

/** A websocket that is refused cannot tell why, so this asks. */
export function watchSession() {
  addEventListener("storage", ({ key }) => key === SIGNING_OUT && check());
  effect(() => {
    untracked(check);
    if (connection.value !== "lost" && !signOutWaits.value) return;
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
  if (!response.ok) return asSentence(await reasonOf(response));
  // Signing in has ended the old cookie.
  storage.removeItem(SIGNING_OUT);
  await check();
  if (session.value === "signed-out") return "The token is right, but this browser does not keep the cookie.";
  location.reload();
}

export async function signOut() {
  storage.setItem(SIGNING_OUT, "yes");
  session.value = "signed-out";
  await finishSigningOut();
  if (!signOutWaits.value) location.reload();
}
