// A section that shows each object of a kind as a card.

import { h } from "../dom.js";
import { filterBox, filtered } from "../filter.js";
import { byName } from "../format.js";
import { list } from "../store.js";
import { paged } from "../table.js";
import { empty, heading, loaded } from "../widgets.js";

const PAGE_CARDS = 48;

/**
 * @template {{name: string}} T
 * @param {string} title Also its route, in lower case.
 * @param {(item: T) => Child} card
 * @param {Child} hint Shown while there are none.
 */
export function cards(title, card, hint) {
  /** @param {T[]} all */
  const show = (all) => {
    if (all.length === 0) return empty(hint);
    const matches = byName(filtered(all, ({ name }) => [`name=${name}`]));
    return paged(matches, (page) => h("div.cards", {}, page.map(card)), PAGE_CARDS);
  };
  return [heading(title, filterBox("Filter by name")), loaded(list(title.toLowerCase()), show)];
}
