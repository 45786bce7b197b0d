// Pools, tasks, offers and events.

import { test } from "node:test";
import { card, host, main, open, panel, shows } from "./browser.js";
import { apply, shoal } from "./cluster.js";

const size = { cpu: 1, memory: "2GiB" };

test("a pool shows its members as it is scaled", async () => {
  await open("Pools");
  await shows(main, "No pools yet");
  apply({ pool: [{ name: "runners", replicas: 2, template: size }] });
  await shows(card("runners"), "2 of 2 ready");
  shoal("scale runners 3");
  await shows(card("runners"), "3 of 3 ready");
  await card("runners").getByRole("link", { name: "runners-2, running" }).click();
  await shows(panel, "runners-2", /Pool\s*runners/);
});

test("a task shows its members, or that its host is away", async () => {
  const vm = [{ name: "till", ...size }];
  apply({ task: ["birch", "edge"].map((host) => ({ name: `store-${host}`, host, vm })) });
  await open("Tasks");
  await card("store-birch").getByRole("link", { name: "store-birch.till, running on birch" }).waitFor();
  await shows(card("store-edge"), "waiting", "not online");
});

test("offers show on both sides, and an accepted one is a host", async () => {
  shoal("offer create surplus --quota cpu=3,memory=5GiB --price cpu=0.02");
  await open("Offers");
  await shows(card("surplus"), "lent", "0 / 3", "5 GiB", "cpu=0.02");
  await shows(card("spare"), "borrowed", "manual-action-required", "0 / 6");
  shoal("offer accept spare");
  await shows(card("spare"), "accepted");
  await open("Fleet");
  await shows(host("spare"), "remote", "0 / 6");
});

test("a host shows that it is cordoned, and events say who did it", async () => {
  shoal("host cordon spare");
  await shows(host("spare"), "cordoned");
  await open("Events");
  await shows(main.getByRole("row"), /host spare.*cordoned.*by admin/);
});
