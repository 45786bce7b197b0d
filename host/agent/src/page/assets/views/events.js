// What has happened, latest first.

import { h } from "../dom.js";
import { filterBox, filtered } from "../filter.js";
import { pairs } from "../format.js";
import { list } from "../store.js";
import { paged, table } from "../table.js";
import { badge, empty, heading, link, loaded, quiet, time } from "../widgets.js";

const PANEL_EVENTS = 30;

export function events() {
  /** @param {FleetEvent} event */
  const terms = ({ type, kind, name, reason, message, account }) =>
    pairs({ type, kind, name, reason, message, account });
  /** @param {FleetEvent[]} all */
  const show = (all) =>
    all.length > 0 ? paged(filtered(all, terms).toReversed(), rows) : empty("No events yet.");
  return [heading("Events", filterBox("Filter: web type=warning")), loaded(list("events"), show)];
}

/** @param {FleetEvent[]} page */
function rows(page) {
  return table(page, (event) => event.id, {
    About: ({ kind, name }) => [quiet(kind), " ", kind === "vm" || kind === "host" ? link(kind, name) : name],
    When: (event) => time(event.last_at),
    Reason: reason,
    Message: message,
  });
}

/** @param {"vm" | "host"} kind @param {string} name */
export function eventsOf(kind, name) {
  /** @param {FleetEvent} event */
  const line = (event) =>
    h("li", { key: event.id }, time(event.last_at), reason(event), quiet(message(event)));
  return loaded(list(`events?${new URLSearchParams({ kind, name })}`), (/** @type {FleetEvent[]} */ all) =>
    all.length > 0
      ? h("ul.verdicts", {}, all.slice(-PANEL_EVENTS).reverse().map(line))
      : empty("No events yet."),
  );
}

/** @param {FleetEvent} event */
const reason = ({ reason, type }) => badge(reason, type === "warning" ? "warn" : "plain");

/** @param {FleetEvent} event */
const message = ({ message, count, account }) => [
  message,
  count > 1 && ` (${count} times)`,
  account && quiet(` · by ${account}`),
];
