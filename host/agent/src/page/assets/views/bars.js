// Capacity as bars, and the VMs that fill it.

import { h } from "../dom.js";
import { amount, grouped, plural, resourceName, vmSize } from "../format.js";
import { param, to, toPanel } from "../route.js";

/** Beyond this many on a host, single VMs are too thin to see, and like ones are drawn as one. */
const MOST_PIECES = 48;
const HUES = 5;

/**
 * One segment of a bar: a VM, or several like ones.
 * @typedef {{vms: Vm[], text: string, props: Tag["props"]}} Piece
 */

/**
 * Groups a host's VMs into the segments of its bars.
 * @param {Vm[]} vms Those of one host.
 * @param {Set<Vm>} matches Those that pass the filter.
 * @param {string[]} groups Every pool and task, for their colours.
 * @returns {Piece[]}
 */
export function pieces(vms, matches, groups) {
  /** @param {Vm} vm */
  const keyOf = (vm) =>
    vms.length > MOST_PIECES ? [groupOf(vm), vm.status.phase, matches.has(vm)].join() : vm.uid;
  const chosen = param("vm");
  return [...grouped(vms, keyOf)].map(([key, like]) => {
    const [first] = like;
    const { phase, host, pool, task } = first.status;
    const isOne = like.length === 1;
    const text = isOne
      ? first.name
      : `${plural(like.length, "VM")}${groupOf(first) && ` of ${groupOf(first)}`}`;
    const q = `host=${host} phase=${phase} ${task ? `task=${task}` : `pool=${pool ?? ""}`}`;
    const props = {
      key,
      href: isOne ? toPanel("vm", first.name) : to("vms", { q }),
      title: isOne ? `${text}, ${phase}, ${vmSize(first)}` : `${text}, ${phase}`,
      "data-phase": phase,
      "data-hue": hue(groupOf(first), groups),
      "data-dim": !matches.has(first),
      "aria-current": like.some((vm) => vm.name === chosen),
    };
    return { vms: like, text, props };
  });
}

/** @param {Vm} vm */
export const groupOf = ({ status }) => status.task ?? status.pool ?? "";

/** @param {string} group @param {string[]} groups */
export const hue = (group, groups) => (group ? 1 + (groups.indexOf(group) % HUES) : 0);

/**
 * One bar for each resource that there is. The first names its VMs, and is the one for the keyboard.
 * @param {{capacity: Amounts, used: Amounts}} room @param {Piece[]} filling
 */
export function bars({ capacity, used }, filling = []) {
  // Disk counts only where VMs ask for it.
  const custom = Object.keys(capacity).filter((key) => (key === "disk_mib" ? used : capacity)[key] > 0);
  const rows = [...new Set(["cpu", "memory_mib", ...custom])].map((resource) => {
    const [taken, all] = [used[resource] ?? 0, capacity[resource] ?? 0];
    const figure = [h("b", {}, amount(resource, taken)), ` / ${amount(resource, all)}`];
    return [
      h("span.resource", { title: resource }, resourceName(resource)),
      bar(resource, taken, all, filling),
      h("span.figure", {}, figure),
    ];
  });
  return h("div.bars", {}, rows);
}

/** @param {string} resource @param {number} taken @param {number} all @param {Piece[]} filling */
function bar(resource, taken, all, filling) {
  const isNamed = resource === "cpu" && filling.length > 0;
  const sizes = filling.map(({ vms }) => vms.reduce((sum, vm) => sum + need(vm, resource), 0));
  const drawn = sizes.reduce((sum, size) => sum + size, 0);
  const whole = Math.max(all, taken, drawn, 1);
  const links = filling.map(({ text, props }, at) => {
    const naming = isNamed ? { "aria-label": props.title } : { "aria-hidden": "true" };
    const placing = { tabindex: -1, "--share": sizes[at] / whole };
    return sizes[at] > 0 && h("a.piece", { ...props, ...naming, ...placing }, isNamed && h("span", {}, text));
  });
  const rest = taken > drawn && h("span.piece", { "--share": (taken - drawn) / whole });
  return h("div.bar", { "data-resource": resource }, links, rest);
}

/** @param {Vm} vm @param {string} resource */
function need({ resources, status }, resource) {
  if (resource === "cpu") return status.assigned_cpu ?? 0;
  return (resource === "memory_mib" ? status.assigned_memory_mib : resources?.[resource]) ?? 0;
}

/** @param {number} share From 0 to 1. */
export const meter = (share) =>
  h("div.bar", {}, share > 0 && h("span.piece", { "--share": Math.min(share, 1) }));
