// Keeping what is shown fresh, and knowing when it is not.

import { get, queryOf } from "./api.js";
import { shared, useLayoutEffect, useState } from "./ui.js";

const LATE_MS = 5000;
const WORST_FIRST = ["offline", "failing", "late", "loading", "live"];
const states = new Map();

/** The worst state of all that is on the page. */
export const freshness = shared("loading");

export function useFreshness(state) {
  useLayoutEffect(() => {
    const key = {};
    const tell = () => freshness.set(WORST_FIRST.find((each) => [...states.values()].includes(each)));
    states.set(key, state);
    tell();
    return () => states.delete(key) && tell();
  }, [state]);
}

/** A refusal is an answer: what was shown before it no longer holds. */
export const isRefusal = (error) => error.status >= 400 && error.status < 500 && error.status !== 429;

export const stateOf = (error) => (isRefusal(error) ? "live" : error.status ? "failing" : "offline");

/** Waits, and goes on waiting while the tab is hidden. Coming back to it, or online, ends the wait. */
export function rest(ms, signal) {
  return new Promise((resolve) => {
    const over = new AbortController();
    const wake = () => {
      if (document.hidden && !signal.aborted) return;
      clearTimeout(timer);
      over.abort();
      resolve();
    };
    const timer = setTimeout(wake, ms);
    document.addEventListener("visibilitychange", wake, { signal: over.signal });
    addEventListener("online", wake, { signal: over.signal });
    signal.addEventListener("abort", wake, { signal: over.signal });
  });
}

/**
 * Loads again and again, and returns `{data, error, at, late, busy}`. With no key, it loads nothing.
 * With `keep`, the last key's data stays, marked `busy`, until the new key's has come.
 */
export function useLive(key, load, { every = 3000, keep = false, aside = false } = {}) {
  const [state, setState] = useState({});
  useLayoutEffect(() => {
    if (!key) return;
    const stop = new AbortController();
    const update = (change) => stop.signal.aborted || setState(change);
    (async () => {
      while (!stop.signal.aborted) {
        const began = performance.now();
        const timer = setTimeout(() => update((old) => ({ ...old, late: true })), LATE_MS);
        try {
          const data = await load(stop.signal);
          update({ key, data, at: Date.now() });
        } catch (error) {
          update((old) => ({ ...(old.key === key && !isRefusal(error) && old), key, error, late: false }));
        }
        clearTimeout(timer);
        // What is costly to answer is asked for less often.
        await rest(Math.min(Math.max(every, 5 * (performance.now() - began)), 60_000), stop.signal);
      }
    })();
    return () => stop.abort();
  }, [key, every]);
  const live = state.key === key ? state : { busy: Boolean(key), data: key && keep ? state.data : undefined };
  const own = live.error ? stateOf(live.error) : live.busy ? "loading" : live.late ? "late" : "live";
  useFreshness(aside ? undefined : own);
  return live;
}

export const useGet = (path, params = {}, options) =>
  useLive(path && `${path} ${queryOf(params)}`, (signal) => get(path, params, signal), options);
