// JSON text, shown without ever being parsed: every digit, escape and key stays as and where it is.

import { html, useMemo } from "../lib/ui.js";

export const MOST_INDENTED = 200_000;
const MOST_COLOURED = 20_000;
const [PIECE, DEEPEST, MOST_MARKS] = [8000, 24, 500];
const TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|\{\s*\}|\[\s*\]|[{}[\],:]|[^\s{}[\],:"]+/g;
const VALUE = /("[^"\\]*(?:\\.[^"\\]*)*")(\s*:)?|[^\s{}[\],:"]+|[^]/g;

/** Only the space between tokens changes. */
function indented(text) {
  let depth = 0;
  const line = (by) => `\n${"  ".repeat(Math.max(0, Math.min((depth += by), DEEPEST)))}`;
  const spaced = (token) => {
    if (token === "{" || token === "[") return token + line(1);
    if (token === "}" || token === "]") return line(-1) + token;
    return token === "," ? token + line(0) : token === ":" ? ": " : token;
  };
  return (text.match(TOKEN) ?? []).map(spaced).join("");
}

/** The text in pieces, cut where that shows least: at a line's end, else after a comma, never within a character. */
function piecesOf(text) {
  const pieces = [];
  for (let from = 0; from < text.length;) {
    const piece = text.slice(from, from + PIECE);
    const joint = ["\n", ","].map((mark) => piece.lastIndexOf(mark) + 1).find((at) => at > PIECE / 2);
    const length = piece.length < PIECE ? PIECE : (joint ?? PIECE - /[\ud800-\udbff]$/.test(piece));
    pieces.push(piece.slice(0, length));
    from += length;
  }
  return pieces;
}

function draw(text, pattern) {
  let marks = 0;
  const split = pattern && new RegExp(`(${pattern.source})`, "i");
  const marked = (piece) =>
    split && marks < MOST_MARKS
      ? piece.split(split).map((part, at) => (at % 2 && ++marks < MOST_MARKS ? html`<mark>${part}</mark>` : part))
      : piece;
  // The browser lays out only the pieces in sight.
  if (text.length > MOST_COLOURED)
    return piecesOf(text).map((piece) => html`<span class="piece">${marked(piece)}</span>`);
  if (pattern?.test(text)) return marked(text);
  const parts = [""];
  for (const [whole, string, colon] of text.matchAll(VALUE)) {
    if (/^[\s{}[\],:]$/.test(whole)) parts[parts.length - 1] += whole;
    else parts.push(html`<span class=${colon ? "key" : string ? "string" : "literal"}>${whole}</span>`, "");
  }
  return parts;
}

export function Json({ text, label, indent = true, pattern }) {
  const drawn = useMemo(
    () => draw(indent && text.length <= MOST_INDENTED ? indented(text) : text, pattern),
    [text, indent, pattern],
  );
  return useMemo(
    () => html`<pre class="json" tabindex="0" role="group" aria-label=${label}>${drawn}</pre>`,
    [drawn, label],
  );
}
