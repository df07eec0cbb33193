// Requests to the api. Paths are relative, so that a proxy may serve the console under a prefix.

import { shared } from "./ui.js";

const KEY = "ebbtide-token";
const TIMEOUT_MS = 60_000;

/** `asking` is why a token is asked for: "missing", "wrong" or "another". */
export const session = shared({ token: sessionStorage.getItem(KEY), asking: null });

export function setToken(token, asking = null) {
  if (token) sessionStorage.setItem(KEY, token);
  else sessionStorage.removeItem(KEY);
  session.set({ token, asking });
}

/** A list repeats its name, and what is empty is left out. */
export function queryOf(params) {
  const pairs = params instanceof URLSearchParams ? [...params] : Object.entries(params);
  const each = pairs.flatMap(([name, value]) => [value].flat().map((one) => [name, one]));
  return new URLSearchParams(each.filter(([, value]) => (value ?? "") !== ""));
}

/** A browser resolves `.` and `..` in a path, so those two go in the query. */
export const pathOf = (route, id, rest = "") =>
  /^\.\.?$/.test(id) ? `${route}/-${rest}?id=${id}` : `${route}/${encodeURIComponent(id)}${rest}`;

/** An error has the answer's `status`, which is 0 if there was none, and its `code`. */
export async function request(path, params, signal, accept = "application/json") {
  const { token } = session.get();
  const headers = { Accept: accept, ...(token && { Authorization: `Bearer ${token}` }) };
  const url = `api/${path}${path.includes("?") ? "&" : "?"}${queryOf(params)}`;
  const response = await fetch(url, { headers, signal, cache: "no-store" }).catch(noAnswer);
  if (response.ok) return response;
  const { status } = response;
  if (status === 401 && session.get().token === token && !session.get().asking) {
    setToken(null, token ? "wrong" : "missing");
  }
  const { error, detail, scopes } = await response.json().catch(() => ({}));
  throw Object.assign(new Error(detail ?? `The answer was HTTP ${status}.`), { status, code: error, scopes });
}

export async function get(path, params, signal) {
  const response = await request(path, params, AbortSignal.any([signal, AbortSignal.timeout(TIMEOUT_MS)]));
  return response.json().catch(noAnswer);
}

/** The lines of an answer, some at a time, as they come. */
export async function* linesOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  try {
    for (let piece, rest = ""; !(piece = await reader.read().catch(noAnswer)).done;) {
      const lines = piece.value.split("\n");
      lines[0] = rest + lines[0];
      rest = lines.pop();
      yield lines;
    }
  } finally {
    reader.cancel().catch(() => {});
  }
}

export function noAnswer() {
  throw Object.assign(new Error("The api does not answer."), { status: 0 });
}
