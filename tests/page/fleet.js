// Hosts and their VMs.

import assert from "node:assert/strict";
import { test } from "node:test";
import { host, main, open, page, panel, piece, region, shows } from "./browser.js";
import { json, shoal } from "./cluster.js";

/** How much of a host's bar is filled, by each VM. @param {string} name @param {string} resource */
function shares(name, resource) {
  const measure = (bar) =>
    [...bar.children].map((it) => Math.round((100 * it.offsetWidth) / bar.offsetWidth));
  return host(name).locator(`[data-resource=${resource}]`).evaluate(measure);
}

test("bars fill and empty to scale as VMs come and go", async () => {
  await shows(host("ash"), "0 VMs", "0 / 16");
  assert.doesNotMatch(page.url(), /key/);
  shoal("run db --host ash --cpu 8 --memory 16GiB");
  shoal("run old --host ash --cpu 4 --memory 32GiB");
  await piece("ash", "db, running").waitFor();
  await piece("ash", "old, running").waitFor();
  await shows(host("ash"), "2 VMs", "12 / 16", "48 GiB / 64 GiB");
  assert.deepEqual(await shares("ash", "cpu"), [50, 25]);
  assert.deepEqual(await shares("ash", "memory_mib"), [25, 50]);

  shoal("delete vm old");
  await piece("ash", "old").waitFor({ state: "detached" });
  await shows(host("ash"), "8 / 16");
  assert.deepEqual(await shares("ash", "cpu"), [50]);
});

test("a VM says why it is where it is", async () => {
  shoal("run web --cpu 2 --memory 4GiB");
  await piece("birch", "web").click();
  const why = region("Why it is here");
  await shows(why, "with the policy spread", /birch.*chosen.*ash.*outranked.*cedar.*ruled out/);
  const { hosts } = json("explain web");
  await shows(why, hosts.find(({ name }) => name === "cedar").message);
  await panel.getByRole("link", { name: "Close" }).click();
});

test("a queued VM says what each host lacks, until one has room", async () => {
  shoal("run blocker --host birch --cpu 8 --memory 4GiB");
  const { rejections } = json("run large --cpu 12 --memory 4GiB").status;
  await region("Queue").getByRole("link", { name: "large" }).click();
  assert(rejections.length >= 3);
  await shows(region("Why it is queued"), ...rejections.flatMap(({ host, message }) => [host, message]));

  shoal("delete vm blocker");
  await shows(region("Why it is here"), /birch.*chosen/);
  await region("Queue").waitFor({ state: "detached" });
  shoal("delete vm large");
  shoal("wait vm large --for deleted --timeout 2m");
  await shows(panel, "there is no VM named large");
});

test("the filter narrows the list, and survives a reload", async () => {
  await open("VMs");
  await shows(main, "db", "web", "talker");
  await page.getByRole("searchbox").fill("host=birch we");
  await page.reload();
  await shows(main, "web");
  assert.deepEqual(await main.locator("td:first-child").allInnerTexts(), ["web"]);
});
