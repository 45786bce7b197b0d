// One host, in the side panel.

import { h } from "../dom.js";
import { plural } from "../format.js";
import { to } from "../route.js";
import { read } from "../store.js";
import { badge, code, facts, loaded, notice, part, row, tags } from "../widgets.js";
import { bars } from "./bars.js";
import { eventsOf } from "./events.js";

/** Only what is out of the ordinary. @param {Host} host */
export function hostBadges({ status: { state, draining, cordoned, remote, providers } }) {
  return [
    state !== "up" && badge(state),
    draining ? badge("draining") : cordoned && badge("cordoned"),
    state === "up" && providers.some(({ ready }) => !ready) && badge("provider not ready", "warn"),
    remote && badge("remote"),
  ];
}

/** @param {string} name */
export function hostPanel(name) {
  return loaded(read(`hosts/${encodeURIComponent(name)}`), details);
}

/** @param {Host} host */
function details(host) {
  const { name, labels, prices, status } = host;
  return [
    row([status.state === "up" && badge("up"), hostBadges(host)]),
    status.providers.map(({ name, ready, message }) => !ready && notice(`${name}: ${message}`, "warn")),
    bars(status),
    facts({
      VMs: h("a", { href: to("vms", { q: `host=${name}` }) }, plural(status.vms, "VM")),
      Agent: `${status.agent}, version ${status.version}`,
      Address: status.address ?? "outbound only",
      Providers: status.providers.map(({ name }) => name).join(", "),
      Labels: tags(labels),
      "Prices an hour": tags(prices),
      Images: row(status.images.map(code)),
      "Unknown VMs": row(status.unknown_vms.map(code)),
    }),
    part("Events", eventsOf("host", name)),
  ];
}
