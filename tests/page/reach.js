// With no mouse, and with little room.

import assert from "node:assert/strict";
import { test } from "node:test";
import { card, host, main, page, panel, piece, region, shows, visit, WIDE } from "./browser.js";
import { json, shoal } from "./cluster.js";

const focused = page.locator(":focus");

/** @param {string} key @param {import("./browser.js").Locator} target Where the focus must then be. */
async function press(key, target) {
  await page.keyboard.press(key);
  await target.and(focused).waitFor();
}

/** @param {import("./browser.js").Locator} target */
async function tabTo(target) {
  await target.waitFor();
  for (let presses = 0; !(await target.and(focused).count()); presses++) {
    assert(presses < 40, `Tab does not reach ${target}`);
    await page.keyboard.press("Tab");
  }
}

test("the keyboard reaches a VM, and keeps its place as the page changes", async () => {
  const title = (name) => host(name).getByRole("heading").getByRole("link");
  await visit("fleet");
  await tabTo(title("ash"));
  await press("ArrowDown", title("birch"));
  await press("ArrowUp", title("ash"));
  await press("ArrowRight", piece("ash", "db"));
  shoal("run cache --host ash --cpu 1 --memory 2GiB");
  await piece("ash", "cache, running").waitFor();
  await press("Enter", panel);
  await shows(panel, "VM db");
  await press("Escape", piece("ash", "db"));
  await press("/", page.getByRole("searchbox"));
  await page.keyboard.type("talker");
  await host("ash").waitFor({ state: "detached" });
  await piece("cedar", "talker").waitFor();
});

test("the keyboard rolls the policy back", async () => {
  await tabTo(page.getByRole("banner").getByRole("link", { name: "Policy" }));
  await page.keyboard.press("Enter");
  const back = page.getByRole("button", { name: "Roll back…" });
  await tabTo(back);
  await press("Enter", page.getByRole("button", { name: "Cancel" }));
  await tabTo(page.getByRole("dialog").getByRole("button", { name: "Roll back" }));
  await press("Enter", back);
  await shows(card("spread"), "in force");
  assert.equal(json("policy status").name, "spread");
});

test("every view fits a screen of 320 pixels", async () => {
  await page.setViewportSize({ width: 320, height: 640 });
  const views = {
    fleet: piece("ash", "db"),
    vms: main.getByText("onerror"),
    pools: card("runners"),
    tasks: card("store-edge"),
    offers: card("spare"),
    policy: region("Shadow").getByText("probe"),
    events: main.getByText("cordoned").first(),
    "fleet?vm=odd": panel.getByText("www"),
    "fleet?vm=web": panel.getByText("chosen"),
    "fleet?vm=talker&tab=logs": panel.getByText("and now more"),
    "fleet?host=ash": panel.getByText("onerror"),
  };
  for (const [place, content] of Object.entries(views)) {
    await visit(place);
    await content.waitFor();
    const widths = await page.locator("html, aside").evaluateAll((all) => all.map((it) => it.scrollWidth));
    assert.equal(Math.max(...widths), 320, place);
  }
  await panel.getByRole("link", { name: "Close" }).click();
  await host("ash").waitFor();
  await page.setViewportSize(WIDE);
});
