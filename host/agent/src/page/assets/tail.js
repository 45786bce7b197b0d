// Follows the log of the one VM whose log is shown.

import { follow, Problem } from "./api.js";
import { redraw } from "./frame.js";

const KEPT_CHARACTERS = 200_000;
// biome-ignore lint/suspicious/noControlCharactersInRegex: these are what a terminal would act on
const CONTROLS = /\x1b\[[0-?]*[ -/]*[@-~]?|\x1b\][^\x07\x1b\n]*|\x1b[ -/]*[0-~]|[\x00-\x08\x0b-\x1f\x7f]/g;

class Tail {
  #raw = "";
  text = "";
  isCut = false;
  hasEnded = false;
  isAsked = true;
  /** @type {Problem | undefined} */
  problem;
  stopper = new AbortController();

  /** @param {string} key @param {string} path */
  constructor(key, path) {
    this.key = key;
    follow(path, this.stopper.signal, (text) => this.#add(text))
      .catch((error) => {
        this.problem = error instanceof Problem ? error : new Problem(0, "the log was cut off");
      })
      .finally(() => {
        this.hasEnded = true;
        redraw();
      });
  }

  // Cleaned as a whole, since a control sequence may span two pieces.
  /** @param {string} text */
  #add(text) {
    this.isCut ||= this.#raw.length + text.length > KEPT_CHARACTERS;
    this.#raw = (this.#raw + text).slice(-KEPT_CHARACTERS);
    this.text = this.#raw.replace(CONTROLS, "");
    redraw();
  }
}

/** @type {Tail | null} */
let current = null;

/** @param {Vm} vm */
export function tail({ name, uid, status }) {
  // Each of these may mean a new console.
  const key = [uid, status.host, status.phase, status.restart_count].join();
  if (current?.key !== key) dropTail();
  current ??= new Tail(key, `vms/${encodeURIComponent(name)}/logs?follow=true`);
  current.isAsked = true;
  return current;
}

export function dropTail() {
  current?.stopper.abort();
  current = null;
}

/** Call after each drawing. */
export function sweepTail() {
  if (current?.isAsked) current.isAsked = false;
  else dropTail();
}
