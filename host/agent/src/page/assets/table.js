// Tables, which turn into stacked rows where there is little room.

import { h } from "./dom.js";
import { number } from "./format.js";
import { here, param } from "./route.js";
import { empty, quiet } from "./widgets.js";

/**
 * @template T
 * @param {T[]} items @param {(item: T) => string} keyOf @param {Record<string, (item: T) => Child>} columns
 */
export function table(items, keyOf, columns) {
  const head = Object.keys(columns).map((title) => h("th", { scope: "col" }, title));
  /** @param {T} item */
  const cells = (item) =>
    Object.entries(columns).map(([title, show]) => h("td", { "data-title": title }, show(item)));
  const rows = items.map((item) => h("tr", { key: keyOf(item) }, cells(item)));
  return h("div.table", {}, h("table", {}, h("thead", {}, h("tr", {}, head)), h("tbody", {}, rows)));
}

/**
 * Shows one page of the items, with links to the next and the previous.
 * @template T
 * @param {T[]} items @param {(items: T[]) => Child} show
 */
export function paged(items, show, size = 100) {
  if (items.length === 0) return empty("Nothing matches the filter.");
  const last = Math.ceil(items.length / size);
  const page = Math.min(Math.max(Number.parseInt(param("page"), 10) || 1, 1), last);
  const [from, until] = [(page - 1) * size, Math.min(page * size, items.length)];
  /** At either end it stays a link, so that it keeps the focus. @param {string} text @param {number} to */
  const step = (text, to) =>
    h("a.button", { href: here({ page: String(to) }), "aria-disabled": String(to === page) }, text);
  const steps = [step("Previous", Math.max(page - 1, 1)), step("Next", Math.min(page + 1, last))];
  const place = quiet(`${number(from + 1)} to ${number(until)} of ${number(items.length)}`);
  return [
    last > 1 && h("nav.row.pages", { "aria-label": "Pages" }, place, steps),
    show(items.slice(from, until)),
  ];
}
