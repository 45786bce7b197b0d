// Tasks, and how their members are doing.

import { h } from "../dom.js";
import { byName } from "../format.js";
import { to } from "../route.js";
import { badge, card, code, conditions, facts, link, members, notice, quiet, toneOf } from "../widgets.js";
import { cards } from "./cards.js";

export const tasks = () =>
  cards("Tasks", task, ["No tasks yet. Declare one with ", code("shoal apply"), "."]);

/** @param {Task} task */
function task({ status, ...task }) {
  const lines = status.members.map(({ kind, name, ready, message, vms }) =>
    h(
      "li",
      { key: name },
      h("span", {}, quiet(kind), " ", name),
      members(byName(vms), to("vms", { q: `task=${task.name}` }), 6),
      !ready && quiet(message || "not ready"),
    ),
  );
  const relevant = status.conditions.filter(({ type }) => type !== "cleaned" || status.phase === "deleting");
  return card(
    task,
    badge(status.phase),
    notice(status.message, toneOf(status.phase)),
    facts({ Host: link("host", task.host), Conditions: conditions(relevant) }),
    h("ul.verdicts", {}, lines),
  );
}
