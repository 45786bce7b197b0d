// One tab, opened at the link from `shoal ui`, and what must hold after every test.

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { createRequire } from "node:module";
import { delimiter, join } from "node:path";
import { after, afterEach } from "node:test";
import { origins, startUi } from "./cluster.js";

/** @typedef {import("playwright-core").Locator} Locator */

// `import` would not look in NODE_PATH.
const { chromium } = createRequire(import.meta.url)("playwright-core");

export const WIDE = { width: 1280, height: 800 };
/** Only so that a failure ends. */
const PATIENCE_MS = 60_000;

function findBrowser() {
  const folders = process.env.PATH.split(delimiter);
  const names = ["google-chrome", "chromium", "chromium-browser"];
  const paths = names.flatMap((name) => folders.map((folder) => join(folder, name)));
  const found = ["/Applications/Google Chrome.app/Contents/MacOS/Google Chrome", ...paths].find(existsSync);
  assert(found, "there is no chromium on PATH; `./x e2e` installs it");
  return found;
}

const browser = await chromium.launch({
  executablePath: findBrowser(),
  // It can reach nothing but loopback, even on errands of its own.
  args: ["--disable-gpu", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
  timeout: 2 * PATIENCE_MS,
});
// It does not know the cluster's CA.
const context = await browser.newContext({
  viewport: WIDE,
  ignoreHTTPSErrors: true,
  reducedMotion: "reduce",
});
context.setDefaultTimeout(PATIENCE_MS);

/** @type {import("playwright-core").Page} */
export const page = await context.newPage();
export const [main, panel] = [page.getByRole("main"), page.getByRole("complementary")];

const faults = [];
page.on("pageerror", (error) => faults.push(error.stack));
page.on("request", (call) => origins.has(new URL(call.url()).origin) || faults.push(call.url()));
page.on("console", (line) => {
  // What the content security policy blocks is reported here. So is each refusal, which the page shows.
  const isRefusal = /\/api\/v1\//.test(line.location().url);
  if (line.type() === "error" && !isRefusal) faults.push(line.text());
});
await page.goto((await startUi("cedar")).link);

afterEach(() => assert.deepEqual(faults.splice(0), []));
after(() => browser.close());

/** Waits until it shows each of these. @param {Locator} part @param {(string | RegExp)[]} texts */
export async function shows(part, ...texts) {
  for (const hasText of texts) {
    await part
      .filter({ hasText })
      .waitFor()
      .catch(async (error) =>
        assert.fail(`${error.message}\nThe page has:\n${await page.innerText("body")}`),
      );
  }
}

/** Moves within the page, as an edit of the address would. @param {string} place */
export const visit = (place) => page.goto(page.url().replace(/#.*|$/, `#/${place}`));

/** @param {string} name */
export const open = (name) => page.getByRole("banner").getByRole("link", { name }).click();

/** @param {string} name */
export const host = (name) => page.getByRole("listitem", { name, exact: true });

/** @param {string} name */
export const card = (name) => page.getByRole("article", { name, exact: true });

/** @param {string} name */
export const region = (name) => page.getByRole("region", { name, exact: true });

/** A VM in a host's bar. @param {string} on @param {string} name */
export const piece = (on, name) => host(on).getByRole("link", { name: new RegExp(`^${name}, `) });
