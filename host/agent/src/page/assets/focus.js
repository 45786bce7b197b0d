// Keeps the keyboard's place as the page changes under it.

import { param, route } from "./route.js";

let shown = { section: route().section, panel: "" };
/** What had the focus before the panel took it. @type {Element | null} */
let opener = null;

/** @param {() => void} change */
export function keepingFocus(change) {
  const [before, focused] = [shown, document.activeElement];
  const wasInPanel = focused?.closest("aside");
  change();
  const panel = document.querySelector("aside") ? `${param("vm")} ${param("host")}` : "";
  shown = { section: route().section, panel };
  if (shown.section !== before.section) scrollTo(0, 0);
  if (panel && panel !== before.panel) {
    if (!wasInPanel) opener = focused;
    focus(document.querySelector("aside"));
  } else if (document.activeElement === document.body && focused !== document.body) {
    // It was moved or removed.
    const heirs = [focused, wasInPanel && (document.querySelector("aside") ?? opener)];
    focus(heirs.find((heir) => heir?.isConnected) ?? document.querySelector("main, #token"));
  }
}

/** @param {Element | null | undefined} element */
function focus(element) {
  if (element instanceof HTMLElement) element.focus({ preventScroll: element.matches("main") });
}
