// A VM's console and its script's output.

import { h } from "../dom.js";
import { redraw } from "../frame.js";
import { dropTail, tail } from "../tail.js";
import { badge, code, empty, notice, quiet, row } from "../widgets.js";

/** @param {Vm} vm */
export function logs(vm) {
  if (!vm.status.host) return empty("It has no log until a host takes it.");
  const { text, problem, hasEnded, isCut } = tail(vm);
  const onclick = () => {
    dropTail();
    redraw();
  };
  const state = hasEnded
    ? [!problem && badge("ended"), h("button", { onclick }, "Read again")]
    : badge("following", "good");
  return [
    notice(problem?.message),
    row([state, isCut && quiet("This is the end of it; ", code("shoal logs"), " has more.")]),
    (text || !problem) && h("div.log", { role: "log", "aria-label": "Log", tabindex: 0 }, h("pre", {}, text)),
  ];
}
