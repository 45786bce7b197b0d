// Why a VM is queued, or went where it did.

import { h } from "../dom.js";
import { grouped, pairs, plural } from "../format.js";
import { read } from "../store.js";
import { badge, fold, link, loaded, notice, part, quiet, row, time } from "../widgets.js";
import { meter } from "./bars.js";

/** The rest are folded away. */
const SHOWN_HOSTS = 6;

/** @param {Vm} vm */
export function placement({ name, status }) {
  const isQueued = status.phase === "pending";
  // These are kept current, whereas a decision is only the last try.
  if (isQueued && status.rejections.length > 0)
    return part("Why it is queued", rejections(status.rejections));
  const decision = read(`vms/${encodeURIComponent(name)}/decision`);
  return part(isQueued ? "Why it is queued" : "Why it is here", loaded(decision, explanation));
}

/** Hosts with the same reason share a line. @param {Vm["status"]["rejections"]} all */
function rejections(all) {
  const lines = [...grouped(all, ({ reason, message }) => `${reason} ${message}`)].map(([key, like]) => {
    const hosts = like.map(({ host }) => link("host", host));
    const names = hosts.length > SHOWN_HOSTS ? fold(plural(hosts.length, "host"), row(hosts)) : row(hosts);
    return h("li", { key }, names, badge(like[0].reason, "warn"), quiet(like[0].message));
  });
  return h("ul.verdicts", {}, lines);
}

/** @param {Decision} decision */
function explanation({ policy, agent, at, failure, hosts, host: chosen, log }) {
  const scores = hosts.flatMap(({ score }) => score ?? []);
  const [worst, best] = [Math.min(...scores), Math.max(...scores)];
  const winner = hosts.find(({ name }) => name === chosen);
  const lines = hosts.map((one) => {
    const { name, score, message } = one;
    // Scores have no scale of their own, so the bar shows the place between the worst and the best.
    const rank = score !== null && [
      meter(best === worst ? 1 : 0.08 + (0.92 * (score - worst)) / (best - worst)),
      h("span.figure", {}, Number(score.toPrecision(6))),
    ];
    return h("li", { key: name }, link("host", name), rank, verdict(one, winner), message && quiet(message));
  });
  const [first, rest] = [lines.slice(0, SHOWN_HOSTS), lines.slice(SHOWN_HOSTS)];
  const by = policy && [" with the policy ", h("b", {}, [policy.name, ...pairs(policy.settings)].join(" "))];
  const said = log.map(({ level, message }) => `${level}: ${message}`).join("\n");
  return [
    h("p.quiet", {}, `Decided by ${agent}`, by, ", ", time(at), "."),
    notice(failure),
    h("ul.verdicts", {}, first),
    rest.length > 0 && fold(plural(rest.length, "other host"), h("ul.verdicts", {}, rest)),
    said && fold("The policy's log", h("pre", {}, said)),
  ];
}

/** @param {Outcome} one @param {Outcome | undefined} winner */
function verdict(one, winner) {
  if (one === winner) return badge("chosen");
  if (one.reason) return badge(`${one.score === null ? "ruled out" : "declined"}: ${one.reason}`, "warn");
  if (one.score === null) return badge("not ranked");
  return badge(one.score === winner?.score ? "tied" : "outranked");
}
