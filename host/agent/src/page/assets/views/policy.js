// The policy in force, and those before it.

import { h } from "../dom.js";
import { plural, shortDigest } from "../format.js";
import { list, read } from "../store.js";
import { table } from "../table.js";
import {
  badge,
  card,
  code,
  empty,
  facts,
  heading,
  loaded,
  notice,
  part,
  quiet,
  tags,
  time,
} from "../widgets.js";
import { askToRollBack } from "./rollback.js";
import { shadow } from "./shadow.js";

export function policy() {
  const history = list("policy/history");
  /** @param {Policy} live */
  const show = (live) => [
    inForce(live),
    part("Shadow", shadow(live)),
    part(
      "History",
      loaded(history, (all) => revisions(all, live)),
    ),
  ];
  const back =
    history.value?.length > 0 && h("button", { onclick: () => askToRollBack(history.value) }, "Roll back…");
  return [heading("Policy", back), loaded(read("policy"), show)];
}

/** @param {Policy} live */
function inForce({ status, ...live }) {
  const behind = status.agents.filter(({ current }) => !current);
  return card(
    live,
    badge("in force"),
    facts({
      Code: live.digest ? code(shortDigest(live.digest)) : "built in",
      Settings: tags(live.settings),
      Set: status.set_by && [time(live.created_at), ` by ${status.set_by}, as generation ${live.generation}`],
      "Used by": `${status.agents.length - behind.length} of ${plural(status.agents.length, "agent")}`,
    }),
    behind.map(({ agent, state, policy, message }) =>
      notice(`${agent} (${state}): ${message ?? `last used ${policy ?? "no policy"}`}`, "warn"),
    ),
  );
}

/** @param {Revision[]} all @param {Policy} live */
function revisions(all, live) {
  if (all.length === 0)
    return empty("No policy has been set yet. Try ", code("shoal policy set binpack"), ".");
  /** @param {Revision} revision */
  const state = ({ generation }) => {
    const props = {
      "aria-label": `Restore generation ${generation}`,
      onclick: () => askToRollBack(all, generation),
    };
    return generation === live.generation ? badge("in force") : h("button", props, "Restore…");
  };
  return table(all, ({ generation }) => String(generation), {
    Generation: ({ generation, restores }) => [
      generation,
      restores !== null && quiet(` back to ${restores}`),
    ],
    Policy: ({ name }) => h("b", {}, name),
    Code: ({ builtin, digest }) => (builtin || !digest ? "built in" : code(shortDigest(digest))),
    Settings: ({ settings }) => tags(settings),
    Set: ({ set_at, set_by }) => [time(set_at), ` by ${set_by}`],
    State: state,
  });
}
