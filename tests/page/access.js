// Losing an agent, and signing in at one with a weak account.

import assert from "node:assert/strict";
import { test } from "node:test";
import { host, main, page, panel, shows, visit } from "./browser.js";
import { agents, json, shoal, startUi } from "./cluster.js";

const [top, alert] = [page.getByRole("banner"), page.getByRole("alert")];

test("the page moves to another agent, and says when it is not live", async () => {
  const ui = await startUi("ash", "birch");
  await page.goto(ui.link);
  await shows(top, /Live/, "admin via");
  const [first, second] = (await top.innerText()).includes("via ash") ? ["ash", "birch"] : ["birch", "ash"];
  process.kill(agents[first].pid, "SIGKILL");
  await shows(top, `admin via ${second}`);
  await shows(host(first), "unreachable");
  ui.stop();
  await shows(top, "Not live");
  await shows(alert, "may be out of date");
  await shows(host("birch"), "web");
});

test("an agent's own page asks for a token, and gives only what its roles allow", async () => {
  const signIn = async (token) => {
    await page.getByLabel("Token").fill(token);
    await page.keyboard.press("Enter");
  };
  await page.goto(agents.cedar.url);
  await signIn("wrong");
  await shows(alert, "does not know the token");
  await signIn(shoal("account create viewer --role read"));
  await shows(top, "viewer via cedar");
  await shows(host("birch"), "web");

  await visit("fleet?vm=web&tab=logs");
  await shows(panel, "needs the role connect");
  const { generation } = json("policy status");
  await visit("policy");
  await page.getByRole("button", { name: "Roll back…" }).click();
  await shows(page.getByRole("dialog"), "needs the role admin");
  await page.keyboard.press("Escape");
  assert.equal(json("policy status").generation, generation);

  shoal("account delete viewer");
  await shows(main, "Sign in", "revoked");
  assert.equal(await page.evaluate(() => sessionStorage.length), 0);
});
