// Where the user is. All of it is in the address, as in `#/fleet?q=web&vm=web-1&tab=logs`.

import { redraw } from "./frame.js";

export function route() {
  const [, section, query] = location.hash.match(/^#\/(\w+)\??(.*)/) ?? ["", "fleet", ""];
  return { section, params: new URLSearchParams(query) };
}

/** @param {string} name */
export const param = (name) => route().params.get(name) ?? "";

/** A link to here, with some parameters changed. @param {Labels} changes */
export function here(changes) {
  const { section, params } = route();
  return to(section, { ...Object.fromEntries(params), ...changes });
}

/** @param {string} section @param {Labels} params */
export function to(section, params = {}) {
  const query = String(new URLSearchParams(Object.entries(params).filter(([, value]) => value)));
  return `#/${section}${query && `?${query}`}`;
}

export const toNoPanel = () => here({ vm: "", host: "", tab: "" });

/** A link that opens the side panel. @param {"vm" | "host"} kind @param {string} name */
export const toPanel = (kind, name) => here({ vm: "", host: "", tab: "", [kind]: name });

/** Moves without adding to the browser's history. @param {string} link */
export function replace(link) {
  history.replaceState(null, "", link);
  redraw();
}
