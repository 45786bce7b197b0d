// Calls the API of whoever served the page.

import { session, signOut } from "./session.js";

const READ_PATIENCE_MS = 20_000;

export class Problem extends Error {
  /** @param {number} status Zero if nothing answered. @param {string} detail */
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }

  /** @param {unknown} error */
  static from(error) {
    return error instanceof Problem ? error : new Problem(0, `${location.host} does not answer`);
  }

  /** Whether asking again may help. */
  get isPassing() {
    return this.status === 0 || this.status === 429 || this.status >= 500;
  }
}

/** @param {string} url @param {RequestInit} init */
export async function send(url, init, token = session.token) {
  if (!token) throw new Problem(401, "you are signed out");
  const headers = { authorization: `Bearer ${token}` };
  const reply = await fetch(url, { ...init, headers, cache: "no-store" });
  if (reply.ok) return reply;
  const body = await reply.json().catch(() => null);
  const problem = new Problem(reply.status, body?.detail ?? `the answer was ${reply.status}`);
  if (reply.status === 401 && token === session.token) signOut(problem.message);
  throw problem;
}

/** @param {string} path */
export async function get(path) {
  return (await send(`/api/v1/${path}`, { signal: AbortSignal.timeout(READ_PATIENCE_MS) })).json();
}

/** Every page of a list. @param {string} path */
export async function getAll(path) {
  const first = `${path}${path.includes("?") ? "&" : "?"}limit=1000`;
  let page = await get(first);
  const items = page.items;
  while (page.next) {
    page = await get(`${first}&cursor=${encodeURIComponent(page.next)}`);
    items.push(...page.items);
  }
  return items;
}

/** @param {string} path @param {object} body */
export async function post(path, body) {
  return (await send(`/api/v1/${path}`, { method: "POST", body: JSON.stringify(body) })).json();
}

/**
 * Hands over a reply's text as it comes, until it ends.
 * @param {string} path @param {AbortSignal} signal @param {(text: string) => void} take
 */
export async function follow(path, signal, take) {
  const { body } = await send(`/api/v1/${path}`, { signal });
  const reader = body?.pipeThrough(new TextDecoderStream()).getReader();
  take("");
  for (let piece = await reader?.read(); piece && !piece.done; piece = await reader?.read()) {
    take(piece.value);
  }
}
