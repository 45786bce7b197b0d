// The frame around every view: the sections, the state of the connection, and the side panel.

import { h } from "../dom.js";
import { param, route, to, toNoPanel } from "../route.js";
import { signOut } from "../session.js";
import { read } from "../store.js";
import { badge, empty, notice, quiet } from "../widgets.js";
import { events } from "./events.js";
import { fleet } from "./fleet.js";
import { hostPanel } from "./host.js";
import { offers } from "./offers.js";
import { policy } from "./policy.js";
import { pools } from "./pools.js";
import { brand } from "./sign-in.js";
import { tasks } from "./tasks.js";
import { vmPanel } from "./vm.js";
import { vms } from "./vms.js";

const SECTIONS = Object.entries({
  Fleet: fleet,
  VMs: vms,
  Pools: pools,
  Tasks: tasks,
  Offers: offers,
  Policy: policy,
  Events: events,
});

const current = () => SECTIONS.find(([name]) => name.toLowerCase() === route().section);

export const title = () => param("vm") || param("host") || (current()?.[0] ?? "Not found");

export function shell() {
  /** @type {import("../store.js").Reading<Cluster>} */
  const cluster = read("cluster");
  const [name, view] = current() ?? ["", () => empty("There is no such page.")];
  const main = h("main", { key: name, tabindex: -1 }, view());
  return [top(cluster), banner(cluster), h("div.split", {}, main, panel())];
}

/** @param {import("../store.js").Reading<Cluster>} cluster */
function top({ value, problem }) {
  /** @type {Info | undefined} */
  const info = read("info").value;
  const links = SECTIONS.map(([name]) =>
    h("a", { href: to(name.toLowerCase()), "aria-current": name === current()?.[0] && "page" }, name),
  );
  const state = problem ? badge("Not live", "bad") : value && badge("Live", "good");
  return h(
    "header.top",
    {},
    h("button.skip", { onclick: () => document.querySelector("main")?.focus() }, "Skip to the content"),
    brand(),
    h("nav.tabs", { "aria-label": "Sections" }, links),
    h(
      "div.row",
      {},
      h("span", { role: "status" }, state),
      info && quiet([info.account, `via ${info.agent}`].filter(Boolean).join(" ")),
      h("button", { onclick: () => signOut() }, "Sign out"),
    ),
  );
}

/** @param {import("../store.js").Reading<Cluster>} cluster */
function banner({ value, problem }) {
  if (problem) return notice(`${problem.message}. What you see may be out of date; the page keeps trying.`);
  if (!value || value.status.sees_half) return null;
  const { agent, in_sight, members } = value.status;
  return notice(`${agent} sees only ${in_sight} of ${members} members, so this may be out of date.`, "warn");
}

function panel() {
  const name = param("vm") || param("host");
  if (!name) return null;
  const [kind, view] = param("vm") ? ["VM", vmPanel] : ["Host", hostPanel];
  const close = h("a.button", { href: toNoPanel(), "aria-keyshortcuts": "Escape" }, "Close");
  const label = `${kind} ${name}`;
  const head = h("header.heading", {}, h("h2", {}, quiet(kind), " ", name), close);
  return h("aside", { key: label, "aria-label": label, tabindex: -1 }, head, view(name));
}
