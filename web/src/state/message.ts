import { signal } from "@preact/signals";

/** The outcome of something the user did, shown until it is dismissed or replaced. */
export const message = signal("");

export function showMessage(text: string) {
  message.value = text;
}
