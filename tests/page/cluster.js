// The cluster that tests/e2e/page/mod.rs has started.

import { execFileSync, spawn } from "node:child_process";
import { createInterface } from "node:readline";

const { binary, ca, token, agents } = JSON.parse(process.env.SHOAL_TEST_CLUSTER);
const env = {
  SHOAL_URL: agents.cedar.url,
  SHOAL_CA: ca,
  SHOAL_TOKEN: token,
  SHOAL_DIR: "/nonexistent",
};

export { agents };
/** All that the page may call. */
export const origins = new Set([agents.cedar.url]);

/** Runs the binary, and returns its output. @param {string} line Split at spaces. */
export function shoal(line, input = "") {
  return execFileSync(binary, line.split(" "), { env, input, encoding: "utf8", stdio: "pipe" }).trim();
}

/** @param {string} line */
export const json = (line) => JSON.parse(shoal(`${line} -o json`));

/** @param {object} manifest */
export const apply = (manifest) => shoal("apply -f -", JSON.stringify(manifest));

/** Starts `shoal ui`, calling these agents. @param {string[]} names */
export async function startUi(...names) {
  const args = ["ui", "--no-open", "--url", names.map((name) => agents[name].url).join()];
  const ui = spawn(binary, args, { env, stdio: ["ignore", "pipe", "inherit"] });
  const stop = () => ui.kill();
  process.on("exit", stop);
  for await (const link of createInterface(ui.stdout)) {
    // Or it would keep this process alive.
    ui.unref();
    ui.stdout.destroy();
    origins.add(new URL(link).origin);
    return { link, stop };
  }
  throw new Error("`shoal ui` printed no link");
}
