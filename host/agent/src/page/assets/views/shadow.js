// How the shadow's choices compare with the live policy's.

import { h } from "../dom.js";
import { number } from "../format.js";
import { read } from "../store.js";
import { table } from "../table.js";
import { badge, card, code, empty, fold, link, loaded, notice, quiet, row, tags, time } from "../widgets.js";

/** The rest are folded away, so that the history stays in sight. */
const SHOWN_DIFFERENCES = 4;

const COUNTS = /** @type {const} */ ([
  ["same", "good"],
  ["different", "warn"],
  ["failed", "bad"],
  ["skipped", "plain"],
]);

/** @param {Policy} live */
export function shadow(live) {
  if (live.status.shadow) return loaded(read("policy/shadow"), comparison);
  return empty("None. ", code("shoal policy shadow"), " tries a policy beside the live one.");
}

/** @param {Shadow} shadow */
function comparison({ status, ...shadow }) {
  const total = COUNTS.reduce((sum, [word]) => sum + status[word], 0);
  const shares = COUNTS.map(
    ([word, tone]) =>
      status[word] > 0 && h("span.piece", { "data-tone": tone, "--share": status[word] / total }),
  );
  const silent = status.silent_agents.join(", ");
  const summary = card(
    shadow,
    [tags(shadow.settings), quiet("started ", time(shadow.created_at), ` by ${status.set_by}`)],
    h("div.bar", {}, shares),
    row(
      COUNTS.map(([word, tone]) => badge(`${number(status[word])} ${word}`, status[word] ? tone : "plain")),
    ),
    status.faults.map((fault) => notice(fault)),
    silent && notice(`These counts lack ${silent}, which did not answer.`, "warn"),
  );
  const [first, rest] = [
    status.differences.slice(0, SHOWN_DIFFERENCES),
    status.differences.slice(SHOWN_DIFFERENCES),
  ];
  return [
    summary,
    first.length > 0 && differences(first),
    rest.length > 0 && fold(`${rest.length} earlier`, differences(rest)),
  ];
}

/** @param {Difference[]} all */
function differences(all) {
  return table(all, ({ vm, at }) => `${vm} ${at}`, {
    VM: ({ vm }) => link("vm", vm),
    When: ({ at }) => time(at),
    "Live chose": ({ live }) => link("host", live) ?? quiet("the queue"),
    "Shadow chose": ({ failed, candidate }) =>
      failed ? badge("failed") : (link("host", candidate) ?? quiet("the queue")),
    ...(all.some(({ message }) => message) && { Why: ({ message }) => message }),
  });
}
