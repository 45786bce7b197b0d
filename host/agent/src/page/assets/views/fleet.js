// The hosts with their VMs, and the queue.

import { h } from "../dom.js";
import { filterBox, filtered, hostTerms, vmTerms } from "../filter.js";
import { amount, byName, grouped, number, plural, resourceName, vmSize } from "../format.js";
import { param, to } from "../route.js";
import { list, read } from "../store.js";
import { paged, table } from "../table.js";
import { heading, link, loaded, part, quiet, time } from "../widgets.js";
import { bars, groupOf, hue, meter, pieces } from "./bars.js";
import { hostBadges } from "./host.js";

const QUEUE_ROWS = 8;
const LEGEND_GROUPS = 5;

export function fleet() {
  const [hosts, vms] = [list("hosts"), list("vms")];
  const body = loaded(hosts, (hosts) => loaded(vms, (vms) => overview(byName(hosts), byName(vms))));
  return [heading("Fleet", filterBox("Filter by host, VM, pool or label")), body];
}

/** @param {Host[]} hosts @param {Vm[]} vms */
function overview(hosts, vms) {
  const matches = filtered(vms, vmTerms);
  const groups = [...new Set(vms.map(groupOf))].filter(Boolean).sort();
  const byHost = grouped(vms, (vm) => vm.status.host ?? "");
  const [lit, named] = [new Set(matches), new Set(filtered(hosts, hostTerms))];
  /** @param {Host} host */
  const on = (host) => byHost.get(host.name) ?? [];
  /** @param {Host} host */
  const show = (host) => hostRow(host, pieces(on(host), named.has(host) ? new Set(on(host)) : lit, groups));
  const shown = hosts.filter((host) => named.has(host) || on(host).some((vm) => lit.has(vm)));
  return [
    totals(hosts, vms),
    paged(shown, (page) => [h("ul.hosts", { "aria-label": "Hosts" }, page.map(show)), legend(groups, vms)]),
    queue(matches.filter(isQueued)),
  ];
}

/** @param {Vm} vm */
const isQueued = (vm) => vm.status.phase === "pending";

/** @param {Host[]} hosts @param {Vm[]} vms */
function totals(hosts, vms) {
  /** @type {Policy | undefined} */
  const policy = read("policy").value;
  const up = hosts.filter((host) => host.status.state === "up");
  const running = vms.filter((vm) => vm.status.phase === "running").length;
  const queued = vms.filter(isQueued).length;
  /** @param {string} name @param {Child} value @param {Child[]} below */
  const tile = (name, value, ...below) => h("li", {}, quiet(name), h("b", {}, value), below);
  /** @param {string} resource */
  const load = (resource) => {
    const [used, all] = /** @type {const} */ (["used", "capacity"]).map((side) =>
      up.reduce((sum, host) => sum + host.status[side][resource], 0),
    );
    const value = [`${Math.round((100 * used) / (all || 1))}% `, quiet(`of ${amount(resource, all)}`)];
    return tile(resourceName(resource), value, meter(used / all));
  };
  return h(
    "ul.totals",
    { "aria-label": "Totals" },
    tile("Hosts up", [up.length, " ", quiet(`of ${hosts.length}`)]),
    tile("VMs running", [number(running), " ", quiet(`of ${number(vms.length)}`)]),
    tile("Queued", h("a", { href: to("vms", { q: "phase=pending" }) }, number(queued))),
    load("cpu"),
    load("memory_mib"),
    tile("Policy", policy && h("a", { href: to("policy") }, policy.name)),
  );
}

/** @param {Host} host @param {import("./bars.js").Piece[]} filling */
function hostRow(host, filling) {
  const { state, vms, providers } = host.status;
  const about = [plural(vms, "VM"), ...providers.map(({ name }) => name)].join(" · ");
  const name = h(
    "div",
    {},
    h("div.row", {}, h("h2", {}, link("host", host.name)), hostBadges(host)),
    quiet(about),
  );
  const props = { key: host.name, "aria-label": host.name, "data-state": state };
  return h("li.host", props, name, bars(host.status, filling));
}

/** @param {string[]} groups @param {Vm[]} vms */
function legend(groups, vms) {
  /** @param {string} text @param {Tag["props"]} look */
  const entry = (text, look) => h("span", {}, h("span.piece", look), text);
  const placed = vms.filter((vm) => vm.status.host);
  const phases = new Set(placed.map((vm) => vm.status.phase).filter((phase) => phase !== "running"));
  const keys = [
    h("kbd", {}, "←↑↓→"),
    " move ",
    h("kbd", {}, "Enter"),
    " open ",
    h("kbd", {}, "/"),
    " filter",
  ];
  return h(
    "p.legend",
    {},
    groups.slice(0, LEGEND_GROUPS).map((group) => entry(group, { "data-hue": hue(group, groups) })),
    groups.length > 0 && placed.some((vm) => !groupOf(vm)) && entry("single VMs", {}),
    [...phases].sort().map((phase) => entry(phase, { "data-phase": phase })),
    h("span.keys", {}, keys),
  );
}

/** @param {Vm[]} queued */
function queue(queued) {
  if (queued.length === 0) return null;
  const inTurn = queued.toSorted(
    (a, b) => b.priority - a.priority || Date.parse(a.created_at) - Date.parse(b.created_at),
  );
  const rows = table(inTurn.slice(0, QUEUE_ROWS), (vm) => vm.uid, {
    VM: (vm) => link("vm", vm.name),
    Size: vmSize,
    Created: (vm) => time(vm.created_at),
    Why: ({ status }) => status.message || status.reason,
  });
  const href = to("vms", { q: `phase=pending ${param("q")}`.trim() });
  return part("Queue", rows, queued.length > QUEUE_ROWS && h("a", { href }, `All ${number(queued.length)}`));
}
