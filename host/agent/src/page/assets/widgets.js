// The small parts that views share.

import { h } from "./dom.js";
import { number, pairs, relative } from "./format.js";
import { toPanel } from "./route.js";

const TONES = Object.entries({
  good: ["running", "up", "ready", "accepted", "succeeded", "chosen", "in force"],
  busy: ["starting", "deleting"],
  warn: ["pending", "waiting", "unknown", "unreachable", "cordoned", "draining", "manual-action-required"],
  bad: ["failed", "lost", "refused", "withdrawn"],
});

/** @param {string} word */
export const toneOf = (word) => TONES.find(([, words]) => words.includes(word))?.[0] ?? "plain";

/** @param {string} word */
export const badge = (word, tone = toneOf(word)) => h("span.badge", { "data-tone": tone }, word);

/** @param {"vm" | "host"} kind @param {string | null} name */
export const link = (kind, name) => name && h("a", { href: toPanel(kind, name) }, name);

/** @param {string | null} at */
export const time = (at) => at && h("time", { datetime: at, title: at }, relative(at));

/** @param {Child[]} content */
export const quiet = (...content) => h("span.quiet", {}, content);

/** @param {Child[]} content */
export const empty = (...content) => h("p.empty", {}, content);

/** @param {string} text */
export const code = (text) => h("code", {}, text);

/** @param {Child} text */
export const notice = (text, tone = "bad") =>
  text && h("p.notice", { "data-tone": tone, role: tone === "bad" ? "alert" : null }, text);

/** @param {Child[]} items */
export const row = (items) => items.length > 0 && h("span.row", {}, items);

/** @param {string} summary @param {Child} content */
export const fold = (summary, content) => h("details", {}, h("summary", {}, summary), content);

/** @param {Settings} [map] */
export const tags = (map) => row(pairs(map).map((pair) => h("span.tag", {}, pair)));

/** @param {string} title @param {Child[]} beside */
export const heading = (title, ...beside) => h("header.heading", {}, h("h1", {}, title), beside);

/** @param {string} title @param {Child[]} content */
export const part = (title, ...content) =>
  h("section.part", { key: title, "aria-label": title }, h("h2", {}, title), content);

/** @param {{name: string, uid?: string}} object @param {Child} beside @param {Child[]} content */
export function card({ name, uid }, beside, ...content) {
  const top = h("header.row", {}, h("h2", {}, name), beside);
  return h("article.card", { key: uid, "aria-label": name }, top, content);
}

/**
 * Lists names with their values. Those with no value are left out.
 * @param {Record<string, Child>} values
 */
export function facts(values) {
  const given = Object.entries(values).filter(([, value]) => value || value === 0);
  const items = given.map(([key, value]) => [h("dt", { key }, key), h("dd", { key }, value)]);
  return h("dl.facts", {}, items);
}

/** @param {Condition[]} all */
export function conditions(all) {
  /** @param {Condition} condition */
  const show = ({ type, status, reason, message }) =>
    h("span.tag", { title: message || reason, "data-holds": String(status) }, status ? type : `not ${type}`);
  return row(all.map(show));
}

/**
 * Links to the first `most` of a pool's or a task's VMs.
 * @param {MemberVm[]} vms @param {string} rest
 */
export function members(vms, rest, most = 24) {
  /** @param {MemberVm} vm */
  const chip = ({ name, phase, host }) => {
    const title = `${name}, ${phase}${host ? ` on ${host}` : ""}`;
    const props = { key: name, href: toPanel("vm", name), "data-tone": toneOf(phase) };
    return h("a.badge", { ...props, title, "aria-label": title }, name);
  };
  const more = vms.length > most && h("a", { href: rest }, `and ${number(vms.length - most)} more`);
  return vms.length > 0 && row([vms.slice(0, most).map(chip), more]);
}

/**
 * Shows a reading's value, or that it is loading, has failed or is out of date.
 * @template T
 * @param {import("./store.js").Reading<T>} reading @param {(value: T) => Child} show
 * @returns {Child}
 */
export function loaded({ value, problem }, show) {
  if (value === undefined) return problem ? notice(problem.message, "warn") : empty("Loading…");
  // Where nothing answers, the banner says so once for all.
  const isNews = problem && problem.status !== 0 && problem.status !== 502;
  return [isNews && notice(`Out of date: ${problem.message}`, "warn"), show(value)];
}
