// Addresses: `#/view/id?name=value`. They are in the fragment, so any id fits and any proxy serves them.

import { queryOf } from "./api.js";
import { shared } from "./ui.js";

const SETTLE_MS = 150;
const RESTORE_MS = 2000;
let pending;

export const route = shared(parse(location.hash));

function parse(hash) {
  const [, view, id, query] = hash.match(/^#?\/?([^/?]*)\/?([^?]*)\??(.*)$/s);
  return { view: view || "executions", id: decode(id), params: new URLSearchParams(query) };
}

function decode(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text; // It was typed, with a bare `%`.
  }
}

export function href(view, id, params = {}) {
  // Chats and mail programs take these for the end of a link.
  const encoded = encodeURIComponent(id ?? "").replace(/[!'()*]|\.$/g, (c) => `%${c.charCodeAt(0).toString(16)}`);
  const query = String(queryOf(params));
  return `#/${view}${encoded && `/${encoded}`}${query && `?${query}`}`;
}

export const paramsOf = (params) => Object.fromEntries([...params.keys()].map((n) => [n, params.getAll(n)]));

/** The present address with these parameters changed. Any change begins at the first page again. */
export function changed(changes) {
  const { view, id, params } = route.get();
  return href(view, id, { ...paramsOf(params), cursor: null, ...changes });
}

export function go(address) {
  location.hash = address;
}

/** For what changes with each key press. It adds nothing to Back, and browsers limit how often it is written. */
export function amend(changes) {
  const [address, from] = [changed(changes), location.href];
  route.set(parse(address));
  clearTimeout(pending);
  pending = setTimeout(() => location.href === from && history.replaceState(history.state, "", address), SETTLE_MS);
}

// The browser would restore the position before the page has its data, and so its height.
history.scrollRestoration = "manual";
addEventListener("click", () => history.replaceState({ top: scrollY }, ""), true);
addEventListener("hashchange", () => {
  const [before, now] = [route.get(), parse(location.hash)];
  clearTimeout(pending);
  route.set(now);
  if (["view", "id"].every((part) => before[part] === now[part])) return;
  const [top, until] = [history.state?.top ?? 0, performance.now() + RESTORE_MS];
  document.querySelector("main")?.focus({ preventScroll: true });
  requestAnimationFrame(function restore() {
    scrollTo(0, top);
    if (scrollY < top - 1 && performance.now() < until && route.get() === now) requestAnimationFrame(restore);
  });
});
