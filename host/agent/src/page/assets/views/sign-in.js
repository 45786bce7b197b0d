// What is shown without a token.

import { Problem, send } from "../api.js";
import { h } from "../dom.js";
import { session, signIn, signOut } from "../session.js";
import { code, notice, quiet } from "../widgets.js";

/** Agents speak only TLS, and `shoal ui` takes no token but its own. */
const isThroughUi =
  location.protocol === "http:" && ["127.0.0.1", "localhost", "[::1]"].includes(location.hostname);

export const brand = () => h("span.brand", {}, h("img", { src: "/page/icon.svg", alt: "" }), "shoal");

export function signInForm() {
  const fields = [
    h("label", { for: "token" }, "Token"),
    h("input", { id: "token", name: "token", type: "password", required: true, autofocus: true }),
    h("button.primary", {}, "Sign in"),
    quiet("An account's token, such as the one in ", code("admin.token"), ". Only this tab keeps it."),
  ];
  const ask = isThroughUi ? h("p", {}, "To sign in, open the link from ", code("shoal ui"), ".") : fields;
  const form = h("form.card", { onsubmit }, h("h1", {}, brand()), notice(session.refusal), ask);
  return h("main.sign-in", {}, form);
}

/** @param {SubmitEvent & {target: HTMLFormElement}} event */
async function onsubmit(event) {
  event.preventDefault();
  const token = String(new FormData(event.target).get("token")).trim();
  if (!/^[!-~]+$/.test(token)) return signOut("a token has no spaces, and only ASCII characters");
  try {
    await send("/api/v1/info", {}, token);
    signIn(token);
  } catch (error) {
    signOut(Problem.from(error).message);
  }
}
