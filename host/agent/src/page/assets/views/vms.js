// Every VM, as a table.

import { filterBox, filtered, vmTerms } from "../filter.js";
import { byName, vmSize } from "../format.js";
import { list } from "../store.js";
import { paged, table } from "../table.js";
import { badge, code, empty, heading, link, loaded, time } from "../widgets.js";

export function vms() {
  /** @param {Vm[]} all */
  const show = (all) =>
    all.length > 0
      ? paged(byName(filtered(all, vmTerms)), rows)
      : empty("No VMs yet. Start one with ", code("shoal run"), ".");
  return [heading("VMs", filterBox("Filter: web phase=failed team=ios")), loaded(list("vms"), show)];
}

/** @param {Vm[]} page */
function rows(page) {
  return table(page, (vm) => vm.uid, {
    VM: (vm) => link("vm", vm.name),
    Phase: (vm) => badge(vm.status.phase),
    Host: (vm) => link("host", vm.status.host),
    Size: vmSize,
    Image: (vm) => vm.image,
    Created: (vm) => time(vm.created_at),
    Message: (vm) => vm.status.message,
  });
}
