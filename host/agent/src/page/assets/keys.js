// The keys that the page adds to the browser's own.

import { param, toNoPanel } from "./route.js";

/** @param {KeyboardEvent} event */
export function handleKey(event) {
  const { key, target } = event;
  if (event.altKey || event.ctrlKey || event.metaKey || !(target instanceof HTMLElement)) return;
  if (target.closest("dialog, input")) return;
  if (key === "Escape" && (param("vm") || param("host"))) location.hash = toNoPanel();
  const next = key === "/" ? document.getElementById("filter") : neighbour(target, key);
  if (next instanceof HTMLElement) {
    event.preventDefault();
    next.focus();
  }
}

/** Tab stops once at each host, and the arrows reach its VMs. @param {Element} from @param {string} key */
function neighbour(from, key) {
  const host = from.closest(".host");
  if (!host) return null;
  const stops = [...host.querySelectorAll("a:not([aria-hidden])")];
  const at = stops.indexOf(from);
  return {
    ArrowLeft: stops[at - 1],
    ArrowRight: stops[at + 1],
    Home: stops[0],
    End: stops.at(-1),
    ArrowUp: host.previousElementSibling?.querySelector("a"),
    ArrowDown: host.nextElementSibling?.querySelector("a"),
  }[key];
}
