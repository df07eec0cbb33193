// Cards, tables, figures and tabs.

import { changed } from "../lib/router.js";
import { html, useId } from "../lib/ui.js";

export function Card({ title, note, tools, id, children }) {
  const heading = useId();
  return html`
    <section class="card" id=${id} aria-labelledby=${heading}>
      <div class="card-head">
        <h2 id=${heading}>${title}</h2>
        ${note && html`<span class="note">${note}</span>`} ${tools && html`<div class="tools">${tools}</div>`}
      </div>
      ${children}
    </section>
  `;
}

/** Pairs of a name and a value. Those that are false are left out. */
export const Fields = ({ of, kind = "fields" }) => html`
  <dl class=${kind}>
    ${of.filter(Boolean).map(
      ([name, value, note]) => html`
        <div key=${name}><dt>${name}</dt><dd>${value}</dd>${note && html`<dd class="note">${note}</dd>`}</div>
      `,
    )}
  </dl>
`;

/** A column has a `title` and a `cell`, and maybe a `kind` and a `sort`. On a phone each row becomes a block. */
export function Table({ caption, columns, rows, keyOf, sorted }) {
  const heading = ({ title, kind, sort }) => {
    const order = sort && sort === sorted.by ? (sorted.ascending ? "ascending" : "descending") : undefined;
    const address = sort && changed({ sort, order: order === "descending" ? "asc" : null });
    return html`
      <th scope="col" class=${kind} aria-sort=${order}>${sort ? html`<a href=${address}>${title}</a>` : title}</th>
    `;
  };
  const row = (each, at) => html`
    <tr key=${keyOf?.(each) ?? at}>
      ${columns.map(({ title, kind, cell }) => html`<td class=${kind} data-title=${title}><div>${cell(each)}</div></td>`)}
    </tr>
  `;
  return html`
    <table>
      <caption class="unread">${caption}</caption>
      <thead><tr>${columns.map(heading)}</tr></thead>
      <tbody>${rows.map(row)}</tbody>
    </table>
  `;
}

// A cursor leads only forwards, so the way back is known just for the pages that this tab has seen.
const earlier = new Map();

export function Pager({ cursor, next }) {
  if (next) earlier.set(changed({ cursor: next }), cursor);
  const previous = earlier.get(changed({ cursor }));
  const link = (to, text) =>
    html`<a class="button" href=${changed({ cursor: to })} onClick=${() => scrollTo(0, 0)}>${text}</a>`;
  if (!cursor && !next) return null;
  return html`
    <nav class="pager" aria-label="Pages">
      ${cursor && link(null, "First page")} ${previous && link(previous, "Previous page")} ${next && link(next, "Next page")}
    </nav>
  `;
}

/** Each is an address, a text, and whether it is the present one. */
export const Tabs = ({ label, of }) => html`
  <nav class="tabs" aria-label=${label}>
    ${of.map(([address, text, current]) =>
      html`<a href=${address} aria-current=${current ? "true" : undefined}>${text}</a>`)}
  </nav>
`;
