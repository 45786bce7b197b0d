// One VM, in the side panel.

import { h } from "../dom.js";
import { vmSize } from "../format.js";
import { here, param, to } from "../route.js";
import { read } from "../store.js";
import {
  badge,
  conditions,
  facts,
  link,
  loaded,
  notice,
  part,
  quiet,
  row,
  tags,
  time,
  toneOf,
} from "../widgets.js";
import { placement } from "./decision.js";
import { eventsOf } from "./events.js";
import { logs } from "./logs.js";

/** @type {[string, string, (vm: Vm) => Child][]} */
const TABS = [
  ["", "Overview", (vm) => [placement(vm), part("Details", details(vm))]],
  ["logs", "Logs", logs],
  ["events", "Events", (vm) => eventsOf("vm", vm.name)],
];

/** @param {string} name */
export function vmPanel(name) {
  const [open, , view] = TABS.find(([tab]) => tab === param("tab")) ?? TABS[0];
  const tabs = TABS.map(([tab, title]) =>
    h("a", { href: here({ tab }), "aria-current": tab === open }, title),
  );
  return loaded(read(`vms/${encodeURIComponent(name)}`), (/** @type {Vm} */ vm) => {
    const { phase, host, message, rejections } = vm.status;
    const isCalm = phase === "running";
    // The overview lists the same causes, host by host.
    const isListed = !open && rejections.some((rejection) => message.includes(rejection.message));
    const about = [vmSize(vm), isCalm && message].filter(Boolean).join(" · ");
    return [
      row([badge(phase), host && h("span", {}, "on ", link("host", host)), quiet(about)]),
      !isCalm && !isListed && notice(message, toneOf(phase)),
      h("nav.tabs", { "aria-label": "About this VM" }, tabs),
      view(vm),
    ];
  });
}

/** @param {Vm} vm */
function details({ status, ...vm }) {
  /** @param {string} section @param {string | null} name */
  const owner = (section, name) => name && h("a", { href: to(section, { q: `name=${name}` }) }, name);
  return facts({
    Image: vm.image,
    Provider: status.provider && `${status.provider}${status.simulated ? " (simulated)" : ""}`,
    Address: status.ip,
    Pool: status.task ? status.pool : owner("pools", status.pool),
    Task: owner("tasks", status.task),
    Created: time(vm.created_at),
    Started: time(status.started_at),
    Priority: vm.priority || null,
    Restarts: status.restart_count || null,
    "Exit code": status.exit_code,
    Conditions: conditions(status.conditions),
    Resources: tags(vm.resources),
    Requires: tags(vm.requires),
    Labels: tags(vm.labels),
    Annotations: tags(vm.annotations),
    "From its provider": tags(status.details),
    "Other copies": row(status.other_copies.map(({ host, phase }) => badge(`${phase} on ${host}`, "warn"))),
  });
}
