// The dialog that goes back to an earlier policy: the only change that the page makes.

import { Problem, post } from "../api.js";
import { h, patch } from "../dom.js";
import { pairs } from "../format.js";
import { hurry } from "../store.js";
import { notice } from "../widgets.js";

/** @param {Revision[]} history @param {number} [wanted] By default, the latest that differs. */
export function askToRollBack(history, wanted) {
  const dialog = document.body.appendChild(document.createElement("dialog"));
  /** The agent names it first, so that what is confirmed is what is done. @type {number | undefined} */
  let to;
  let [isBusy, refusal] = [false, ""];

  /** @param {() => Promise<void>} call */
  async function attempt(call) {
    if (isBusy) return;
    [isBusy, refusal] = [true, ""];
    draw();
    try {
      await call();
    } catch (error) {
      const problem = Problem.from(error);
      refusal = problem.message;
      if (problem.status === 401) dialog.close();
    }
    isBusy = false;
    draw();
  }

  async function rollBack() {
    await post("policy/rollback", { to });
    hurry();
    dialog.close();
  }

  function draw() {
    const confirm = { "aria-disabled": String(isBusy), onclick: () => attempt(rollBack) };
    patch(dialog, [
      h("h2", { id: "rollback" }, "Roll the policy back?"),
      to !== undefined && effect(history, to),
      notice(refusal),
      h(
        "div.row",
        {},
        h("button", { onclick: () => dialog.close() }, "Cancel"),
        to !== undefined && h("button.primary", confirm, "Roll back"),
      ),
    ]);
  }

  dialog.setAttribute("aria-labelledby", "rollback");
  dialog.onclose = () => dialog.remove();
  attempt(async () => {
    ({ to } = await post("policy/rollback?dry_run=true", { to: wanted }));
  });
  dialog.showModal();
}

/** @param {Revision[]} history @param {number} to */
function effect(history, to) {
  const known = history.find(({ generation }) => generation === to);
  const name = known ? [known.name, ...pairs(known.settings)].join(" ") : "the policy";
  const what = to === 0 ? h("b", {}, "the default policy") : [h("b", {}, name), ` of generation ${to}`];
  return h("p", {}, "Every agent will place new VMs with ", what, ". Running VMs stay where they are.");
}
