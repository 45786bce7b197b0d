// Pools, and how near each is to its size.

import { byName, number } from "../format.js";
import { to } from "../route.js";
import { badge, card, code, conditions, facts, members, notice } from "../widgets.js";
import { meter } from "./bars.js";
import { cards } from "./cards.js";

export const pools = () =>
  cards("Pools", pool, ["No pools yet. Declare one with ", code("shoal apply"), "."]);

/** @param {Pool} pool */
function pool({ status, ...pool }) {
  const ready = `${number(status.ready)} of ${number(pool.replicas)} ready`;
  return card(
    pool,
    status.deleting ? badge("deleting") : badge(ready, status.ready >= pool.replicas ? "good" : "warn"),
    meter(status.ready / pool.replicas),
    notice(status.message, "warn"),
    facts({
      Image: pool.template.image,
      Updates: `${pool.update.strategy}; ${number(status.updated)} of ${number(status.replicas)} up to date`,
      "Server group": pool.server_group?.policy,
      Conditions: conditions(status.conditions),
    }),
    members(byName(status.vms), to("vms", { q: `pool=${pool.name}` })),
  );
}
