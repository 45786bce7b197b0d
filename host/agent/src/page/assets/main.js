// Starts the page.

import { Problem, send } from "./api.js";
import { patch } from "./dom.js";
import { keepingFocus } from "./focus.js";
import { drawWith, redraw } from "./frame.js";
import { handleKey } from "./keys.js";
import { listen } from "./live.js";
import { session, signIn, signOut } from "./session.js";
import { forget, sweep } from "./store.js";
import { dropTail, sweepTail } from "./tail.js";
import { shell, title } from "./views/shell.js";
import { signInForm } from "./views/sign-in.js";

const app = /** @type {HTMLElement} */ (document.getElementById("app"));

function draw() {
  if (!session.token) forget();
  listen(session.token !== null);
  keepingFocus(() => patch(app, session.token ? shell() : signInForm()));
  document.title = session.token ? `${title()} · shoal` : "shoal";
  sweep();
  sweepTail();
}

/** A link from `shoal ui` has its key, or a ticket for it, which must not stay in the address. */
async function arrive() {
  const ticket = location.hash.match(/^#key=(.+)/)?.[1];
  if (ticket) {
    history.replaceState(null, "", "#/fleet");
    try {
      signIn((await (await send("/key", { method: "POST" }, ticket)).json()).key);
    } catch (error) {
      if (!session.token) signOut(Problem.from(error).message);
    }
  }
  redraw();
}

await arrive();
drawWith(draw);
redraw();
addEventListener("hashchange", arrive);
addEventListener("keydown", handleKey);
// A browser allows six connections to `shoal ui`, so hidden tabs must not hold any.
document.addEventListener("visibilitychange", () => {
  if (document.hidden) {
    listen(false);
    dropTail();
  }
  redraw();
});
