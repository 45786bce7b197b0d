// The policy's history, its shadow, and going back.

import assert from "node:assert/strict";
import { test } from "node:test";
import { card, open, page, region, shows } from "./browser.js";
import { json, shoal } from "./cluster.js";

const dialog = page.getByRole("dialog");

test("the shadow's choices are set beside the live policy's", async () => {
  shoal("policy set binpack");
  shoal("policy set cheapest --set unpriced=last");
  shoal("policy set spread");
  shoal("policy shadow cheapest --set unpriced=reject");
  await open("Policy");
  await shows(region("Shadow"), "unpriced=reject", "0 different");
  const { host } = json("run probe --cpu 1 --memory 2GiB").status;
  await shows(region("Shadow"), "0 same", "1 different", new RegExp(`probe.*${host}the queue`));
});

test("a rollback names its policy first, and changes nothing until it is confirmed", async () => {
  await shows(region("History"), /3spread.*in force.*2cheapest.*unpriced=last.*1binpack.*by admin/);
  await page.getByRole("button", { name: "Roll back…" }).click();
  await shows(dialog, "cheapest unpriced=last of generation 2");
  await dialog.getByRole("button", { name: "Cancel" }).click();
  assert.equal(json("policy status").generation, 3);

  await page.getByRole("button", { name: "Restore generation 1" }).click();
  await shows(dialog, "binpack of generation 1");
  await dialog.getByRole("button", { name: "Roll back" }).click();
  await shows(card("binpack"), "in force", "as generation 4", "3 of 3 agents");
  await shows(region("History"), "4 back to 1");
  const { name, generation } = json("policy status");
  assert.deepEqual([name, generation], ["binpack", 4]);
});
