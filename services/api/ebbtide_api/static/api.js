// Requests to the api. Paths are relative, so that a proxy may serve the console under a prefix.

import { parse } from "./numbers.js";

const KEY = "ebbtide-token";
const TIMEOUT_MS = 30_000;

export const token = {
  get: () => sessionStorage.getItem(KEY),
  set: (value) => sessionStorage.setItem(KEY, value),
  forget: () => sessionStorage.removeItem(KEY),
};

export async function request(path, params, signal) {
  const query = new URLSearchParams(Object.entries(params).filter(([, value]) => value));
  const headers = token.get() ? { Authorization: `Bearer ${token.get()}` } : {};
  const response = await fetch(`api/${path}?${query}`, { headers, signal, cache: "no-store" }).catch(() => {
    throw new Error("the api does not answer");
  });
  if (response.ok) return response;
  const { detail } = await response.json().catch(() => ({}));
  throw Object.assign(new Error(detail ?? `HTTP ${response.status}`), { status: response.status });
}

export async function get(path, params = {}) {
  return parse(await (await request(path, params, AbortSignal.timeout(TIMEOUT_MS))).text());
}

export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
