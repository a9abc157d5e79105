// The page's one websocket, which reconnects by itself and renews every subscription.
import { create, type MessageInitShape, toBinary } from "@bufbuild/protobuf";
import { signal } from "@preact/signals";
import { ViewerMessageSchema } from "../generated/heapline/v1/view_pb";
import type { Outgoing, Update } from "./messages";

const LONGEST_RETRY_MS = 2000;

export const connection = signal<"connecting" | "open" | "lost">("connecting");

/** The address of one of the server's routes. It is relative to the page, which may sit under a path prefix. */
export const serverUrl = (route: string) => new URL(route, document.baseURI);

/** Who takes the updates of each subscription, by id. */
export const receivers = new Map<number, (update: Update) => void>();

let socket: WebSocket | undefined;

/** Does nothing while there is no connection. */
export function send(message: Outgoing) {
  if (socket?.readyState !== WebSocket.OPEN) return;
  const fields = message as MessageInitShape<typeof ViewerMessageSchema>;
  socket.send(toBinary(ViewerMessageSchema, create(ViewerMessageSchema, fields)));
}

export function connect() {
  const decoder = new Worker(new URL("./decoder.ts", import.meta.url), { type: "module" });
  decoder.onmessage = ({ data }: MessageEvent<Update>) => receivers.get(data.id)?.(data);
  open(decoder);
}

function open(decoder: Worker, retryMs = 125) {
  socket = new WebSocket(serverUrl("view").href.replace(/^http/, "ws"));
  socket.binaryType = "arraybuffer";
  socket.onopen = () => {
    connection.value = "open";
  };
  socket.onmessage = ({ data }) => {
    retryMs = 125;
    decoder.postMessage(data, [data]);
  };
  socket.onclose = () => {
    connection.value = "lost";
    setTimeout(() => open(decoder, Math.min(retryMs * 2, LONGEST_RETRY_MS)), retryMs);
  };
}
