// Keeps fresh whatever the last drawing asked for, and nothing else.

import { get, getAll, Problem } from "./api.js";
import { redraw } from "./frame.js";

/** The time between reads when no event comes. Not every change has an event. */
const IDLE_GAP_MS = 4000;
const LEAST_GAP_MS = 300;
/** A reading rests this many times as long as it took, so that a large fleet is not swamped. */
const REST_FACTOR = 4;

/**
 * The latest result of reading a path.
 * After a passing problem it has both: the value is the last that was read.
 * @template T
 * @typedef {{value?: T, problem?: Problem}} Reading
 */

class Watch {
  /** @type {Reading<any>} */
  reading = {};
  isAsked = true;
  #state = "idle";
  #isStale = false;
  #restsUntil = 0;
  #timer = 0;
  #fetch;

  /** @param {() => Promise<unknown>} fetch */
  constructor(fetch) {
    this.#fetch = fetch;
  }

  ask() {
    this.isAsked = true;
    if (this.#state === "idle") this.#load();
    return this.reading;
  }

  hurry() {
    this.#isStale = true;
    if (this.#state === "resting") this.#rest();
  }

  async #load() {
    const began = performance.now();
    this.#state = "loading";
    this.#isStale = false;
    try {
      this.reading = { value: await this.#fetch() };
    } catch (error) {
      const problem = Problem.from(error);
      this.reading = { problem, value: problem.isPassing ? this.reading.value : undefined };
    }
    const took = this.reading.problem ? 0 : performance.now() - began;
    this.#restsUntil = performance.now() + Math.max(LEAST_GAP_MS, took * REST_FACTOR);
    this.#rest();
    redraw();
  }

  // It wakes by drawing, which a hidden tab does not do, and which asks only for what is shown.
  #rest() {
    const wake = () => {
      this.#state = "idle";
      redraw();
    };
    this.#state = "resting";
    clearTimeout(this.#timer);
    this.#timer = setTimeout(wake, this.#restsUntil - performance.now() + (this.#isStale ? 0 : IDLE_GAP_MS));
  }
}

/** @type {Map<string, Watch>} */
const watches = new Map();

/** @param {string} path @param {(path: string) => Promise<unknown>} fetch */
function ask(path, fetch) {
  const watch = watches.get(path) ?? new Watch(() => fetch(path));
  watches.set(path, watch);
  return watch.ask();
}

/** @param {string} path */
export const read = (path) => ask(path, get);

/** @param {string} path */
export const list = (path) => ask(path, getAll);

/** Says that something has changed. */
export function hurry() {
  for (const watch of watches.values()) watch.hurry();
}

/**
 * Drops the watches that the last drawing did not ask for. Call after each drawing.
 * Whole lists are kept, so that going back to one shows it at once.
 */
export function sweep() {
  for (const [path, watch] of watches) {
    if (!watch.isAsked && /[/?]/.test(path)) watches.delete(path);
    watch.isAsked = false;
  }
}

export function forget() {
  watches.clear();
}
