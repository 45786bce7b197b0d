// The filter box. Every word must match: `key=value` exactly, and any other as a part.

import { h } from "./dom.js";
import { pairs } from "./format.js";
import { here, param, replace } from "./route.js";

/** @param {string} hint */
export function filterBox(hint) {
  /** @param {{target: HTMLInputElement}} event */
  const oninput = ({ target }) => replace(here({ q: target.value, page: "" }));
  const props = { type: "search", "aria-label": "Filter", placeholder: hint, spellcheck: "false" };
  return h("input", { ...props, id: "filter", autocomplete: "off", value: param("q"), oninput });
}

/**
 * @template T
 * @param {T[]} items @param {(item: T) => string[]} termsOf
 */
export function filtered(items, termsOf) {
  const words = param("q").toLowerCase().split(/\s+/).filter(Boolean);
  if (words.length === 0) return items;
  return items.filter((item) => {
    const terms = termsOf(item).map((term) => term.toLowerCase());
    /** @param {string} word */
    const has = (word) =>
      word.includes("=")
        ? terms.includes(word)
        : terms.some((term) => term.includes(word, term.indexOf("=") + 1));
    return words.every(has);
  });
}

/** @param {Vm} vm */
export function vmTerms({ name, image, labels, status: { host, phase, reason, pool, task } }) {
  return [...pairs({ name, image, host, phase, reason, pool, task }), ...pairs(labels)];
}

/** @param {Host} host */
export function hostTerms({ name, labels, status }) {
  return pairs({ ...labels, host: name, state: status.state });
}
