// Reading and writing numbers. One that a double would alter stays as the text that was sent.

export const keepsNumbers = typeof JSON.rawJSON === "function";

export function parse(text) {
  return JSON.parse(text, (key, value, context) =>
    keepsNumbers && typeof value === "number" && String(value) !== context.source
      ? JSON.rawJSON(context.source)
      : value,
  );
}

export const digits = (value) => value.rawJSON ?? String(value);

export const grouped = (value) => BigInt(digits(value)).toLocaleString("en");

export const counted = (value, noun) => `${grouped(value)} ${noun}${digits(value) === "1" ? "" : "s"}`;

export function bytes(value) {
  let size = Number(digits(value));
  let unit = 0;
  for (; size >= 1024 && unit < 5; unit++) size /= 1024;
  return `${size.toFixed(unit && size < 100 ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB", "PiB"][unit]}`;
}
