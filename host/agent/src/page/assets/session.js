// The token that this tab calls with. It is never in a cookie, so no other site can spend it.

import { redraw } from "./frame.js";

const STORED_AS = "shoal-token";

export const session = {
  token: sessionStorage.getItem(STORED_AS),
  /** Why the last token was given up. */
  refusal: "",
};

/** @param {string} token */
export function signIn(token) {
  sessionStorage.setItem(STORED_AS, token);
  Object.assign(session, { token, refusal: "" });
  redraw();
}

export function signOut(refusal = "") {
  sessionStorage.removeItem(STORED_AS);
  Object.assign(session, { token: null, refusal });
  redraw();
}
