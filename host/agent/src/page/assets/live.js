// Listens to the cluster's events, as a sign that it is time to read again.

import { follow } from "./api.js";
import { hurry } from "./store.js";

const RETRY_MS = 3000;

/** @type {AbortController | null} */
let listening = null;

/** @param {boolean} isWanted */
export function listen(isWanted) {
  if (isWanted && !listening) {
    listening = new AbortController();
    run(listening.signal);
  } else if (!isWanted) {
    listening?.abort();
    listening = null;
  }
}

/** @param {AbortSignal} signal */
async function run(signal) {
  while (!signal.aborted) {
    // The readings meet the same trouble, and show it.
    await follow("events?watch=true", signal, hurry).catch(() => {});
    hurry();
    await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
  }
}
