// Ids, times, statuses and labels, drawn the same everywhere.

import { copy } from "../lib/files.js";
import { clock, words, zone } from "../lib/format.js";
import { href } from "../lib/router.js";
import { html, useEffect, useState } from "../lib/ui.js";

const UNSEEN = /([\p{Z}\p{Cc}\p{Cf}\p{Default_Ignorable_Code_Point}])/u;
const SIGNS = { completed: "✓", failed: "✕", running: "●", cancelled: "⊘", abandoned: "–" };

/** The styles mark what can't be seen, so a selection still copies the text itself. Lines break at its joints. */
function legible(text, spaces) {
  return text.split(UNSEEN).map((piece, at, pieces) => {
    if (at % 2 === 0) return piece.split(/(?<=[/:._@])/).map((part, n) => (n ? [html`<wbr />`, part] : part));
    if (piece === " ")
      return spaces || !pieces[at - 1] || !pieces[at + 1] ? html`<span class="space">${" "}</span>` : " ";
    const code = piece.codePointAt(0).toString(16).toUpperCase().padStart(4, "0");
    return html`<span class="unseen" data-code=${`U+${code}`}>${piece}</span>`;
  });
}

export const Id = ({ id }) => html`<bdi class="id">${legible(id, true)}</bdi>`;

/** As an id, but a single space between words is left alone. */
export const Name = ({ name }) => html`<bdi class="name">${legible(name, false)}</bdi>`;

export const IdLink = ({ id, view = "executions" }) => html`<a href=${href(view, id)}><${Id} id=${id} /></a>`;

export function Time({ at, precise }) {
  const ms = typeof at === "number" ? at : Date.parse(at);
  const inZone = zone.use();
  if (Number.isNaN(ms)) return at;
  const [text, name] = clock(ms, inZone, precise);
  const exact = typeof at === "number" ? new Date(ms).toISOString() : at;
  return html`<time datetime=${exact} title=${exact}>${text} <span class="zone">${name}</span></time>`;
}

/** The api's own sentences, in which backticks mark commands. Its times are drawn as any other. */
export const Prose = ({ text }) =>
  text.split(/(`[^`]+`|(?<= (?:at|after|since|before|until) )\d{4}-\d\d-\d\dT[\d:.]+Z)/).map((piece, at) => {
    if (at % 2 === 0) return piece;
    return piece.startsWith("`") ? html`<code>${piece.slice(1, -1)}</code>` : html`<${Time} at=${piece} />`;
  });

export const Badge = ({ tone, children }) => html`<span class="badge" data-tone=${tone}>${children}</span>`;

export const Status = ({ status, labels }) => html`
  <span class="statuses">
    <span class="badge" data-tone=${status} data-sign=${SIGNS[status]}>${status}</span>
    ${labels?.engine_outcome && html` <${Badge}>${words(labels.engine_outcome)}<//>`}
  </span>
`;

/** `linkTo` gives the address at which `key:value` filters. */
export const Labels = ({ pairs, linkTo = (label) => href("executions", "", { label }) }) =>
  pairs.map(
    ([key, value]) => html`
      <a class="label" href=${linkTo(`${key}:${value}`)} title=${`Only those with ${key}:${value}`}>
        <span class="key"><${Name} name=${key} />:</span><${Name} name=${value} />
      </a>
    `,
  );

export function Copy({ text, what, label = "Copy" }) {
  const [said, say] = useState();
  useEffect(() => {
    const timer = said && setTimeout(() => say(), 1500);
    return () => clearTimeout(timer);
  }, [said]);
  const click = () =>
    copy(text).then(
      () => say("Copied"),
      () => say("Not copied"),
    );
  return html`
    <button type="button" class="small copy" aria-live="polite" onClick=${click}>
      ${said ?? label}${what && html`<span class="unread"> ${what}</span>`}
    </button>
  `;
}

export const Command = ({ command }) => html`
  <div class="command"><code>${command}</code><${Copy} text=${command} what="the command" /></div>
`;
