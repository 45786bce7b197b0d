// Whatever users and guests write is shown as they wrote it.

import assert from "node:assert/strict";
import { test } from "node:test";
import { main, page, panel, shows, visit } from "./browser.js";
import { apply, shoal } from "./cluster.js";

/** The hosts' label and the guest's script have it too. */
const MARKUP = "<img src=x onerror=alert(1)>";

/** @param {import("./browser.js").Locator} part @param {string[]} texts */
async function showsAsText(part, ...texts) {
  await shows(part, ...texts);
  assert.equal(await part.locator("img").count(), 0);
}

test("markup stays text, from a manifest, a provider, a host or the address", async () => {
  const [labels, annotations] = [{ note: MARKUP }, { long: "w".repeat(300) }];
  const options = { sim: { fail: `failed ${MARKUP}` } };
  apply({ vm: [{ name: "odd", host: "birch", cpu: 1, memory: "2GiB", labels, annotations, options }] });
  await visit("vms?vm=odd");
  await showsAsText(main, `failed ${MARKUP}`);
  await showsAsText(panel, `failed ${MARKUP}`, `note=${MARKUP}`);
  await visit("events?host=ash");
  await showsAsText(main, `failed ${MARKUP}`);
  await showsAsText(panel, `note=${MARKUP}`);
  await visit(`fleet?${new URLSearchParams({ q: `">${MARKUP}`, vm: MARKUP })}`);
  await showsAsText(main, "Nothing matches");
  await showsAsText(panel, MARKUP);
  assert.equal(await page.getByRole("searchbox").inputValue(), `">${MARKUP}`);
});

test("a real guest's log is followed, without its control sequences", async () => {
  shoal("wait vm talker --for ready --timeout 3m");
  await visit("fleet?vm=talker");
  await panel.getByRole("link", { name: "Logs" }).click();
  const log = page.getByRole("log");
  await showsAsText(log, MARKUP);
  assert.doesNotMatch(await log.innerText(), /\[31m|and now more/);
  shoal("exec talker -- touch /tmp/more");
  await shows(log, "and now more");
});
