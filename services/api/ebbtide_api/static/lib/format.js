// Numbers, sizes, durations and times, as text.

import { shared } from "./ui.js";

const KEY = "ebbtide-zone";
const NUMBER = new Intl.NumberFormat("en");
const TENTHS = new Intl.NumberFormat("en", {
  minimumFractionDigits: 1,
  maximumFractionDigits: 1,
  roundingMode: "halfEven",
});
const SPANS = [
  ["d", 86400],
  ["h", 3600],
  ["min", 60],
  ["s", 1],
];

export const zone = shared(localStorage.getItem(KEY) ?? "utc");

export function setZone(name) {
  localStorage.setItem(KEY, name);
  zone.set(name);
}

export const grouped = (value) => NUMBER.format(value);

export const counted = (count, noun) => `${grouped(count)} ${noun}${count === 1 ? "" : "s"}`;

export const words = (name) => name.replaceAll("_", " ");

export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);

export function percent(share) {
  if (share === null) return "–";
  if (share > 0 && share < 0.0005) return "<0.1%";
  return share < 1 && share >= 0.9995 ? ">99.9%" : `${Number((share * 100).toFixed(1))}%`;
}

/** As `ebbtide status` writes them. */
export function bytes(size) {
  if (size < 1000) return counted(Math.round(size), "byte");
  const power = [6, 5, 4, 3, 2, 1].find((each) => size >= 1000 ** each);
  return `${TENTHS.format(size / 1000 ** power)} ${"kMGTPE"[power - 1]}B`;
}

export function duration(seconds) {
  if (seconds === null) return "–";
  if (seconds < 0) return `−${duration(-seconds)}`;
  if (seconds === 0) return "0 s";
  if (seconds < 0.9995) return `${Number((seconds * 1000).toPrecision(seconds < 0.1 ? 2 : 3))} ms`;
  if (seconds < 59.95) return `${Number(seconds.toPrecision(3))} s`;
  const whole = Math.round(seconds);
  const at = SPANS.findIndex(([, length]) => whole >= length);
  const [[unit, length], [smaller, shorter]] = SPANS.slice(at);
  const rest = Math.floor((whole % length) / shorter);
  return `${grouped(Math.floor(whole / length))} ${unit}${rest ? ` ${rest} ${smaller}` : ""}`;
}

/** Milliseconds, to the microsecond as the api counts them. */
export const instant = (text) => Date.parse(text) + Number(`0.${/\.\d{3}(\d{1,3})/.exec(text)?.[1] ?? 0}`);

/** The date and clock time, and the name of their zone. */
export function clock(ms, inZone, precise) {
  const offset = inZone === "utc" ? 0 : -Math.round(new Date(ms).getTimezoneOffset());
  const text = new Date(ms + offset * 60_000)
    .toISOString()
    .replace("T", " ")
    .slice(0, precise ? -1 : -5);
  const hours = new Date(Math.abs(offset) * 60_000).toISOString().slice(11, 16);
  return [text, offset ? `${offset < 0 ? "-" : "+"}${hours}` : "UTC"];
}
