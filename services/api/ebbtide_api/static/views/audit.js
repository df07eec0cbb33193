// The audit trail: who decided what, and why.

import { Json } from "../components/json.js";
import { Card, Pager, Table } from "../components/layout.js";
import { Empty, Loaded } from "../components/states.js";
import { IdLink, Name, Time } from "../components/text.js";
import { get, queryOf } from "../lib/api.js";
import { sentence, words } from "../lib/format.js";
import { useLive } from "../lib/live.js";
import { changed, go, href } from "../lib/router.js";
import { html, useState } from "../lib/ui.js";
import { Governance } from "./governance.js";

const [PAGE, MOST_REQUESTS] = [50, 20];
const FILTERS = { execution_id: "Execution", request_id: "Erasure", action: "Action" };

function Subject({ execution_id: execution, request_id: request, workflow_pattern: pattern, label, part }) {
  return html`
    ${execution && html`<p><${IdLink} id=${execution} /></p>`}
    ${pattern && html`<p>workflow <${Name} name=${pattern} /></p>`}
    ${label && html`<p>label <${Name} name=${label} /></p>`}
    ${part && html`<p>part <${IdLink} view="parts" id=${part} /></p>`}
    ${request && html`<p class="note">erasure <${IdLink} view="erasures" id=${request} /></p>`}
  `;
}

function Whole({ entry }) {
  const [open, setOpen] = useState(false);
  return html`
    <details onToggle=${(event) => setOpen(event.target.open)}>
      <summary>${entry.reason || "Details"}</summary>
      ${open && html`<${Json} text=${JSON.stringify(entry)} label="The whole entry" />`}
    </details>
  `;
}

const COLUMNS = [
  {
    title: "Action",
    kind: "first",
    cell: ({ action }) =>
      html`<a class="plain" href=${changed({ action })}><strong>${sentence(words(action))}</strong></a>`,
  },
  { title: "Decided", cell: (entry) => entry.decided_at && html`<${Time} at=${entry.decided_at} />` },
  { title: "Of", kind: "text", cell: (entry) => html`<${Subject} ...${entry} />` },
  { title: "By", kind: "text", cell: (entry) => entry.by },
  { title: "Reason", kind: "text", cell: (entry) => html`<${Whole} entry=${entry} />` },
];

/** Under a filter, a page may be empty though more follow. */
async function load(query, signal) {
  let page = await get("audit", query, signal);
  for (let asked = 1; asked < MOST_REQUESTS && page.next && !page.entries.length; asked++) {
    page = await get("audit", { ...query, cursor: page.next }, signal);
  }
  return page;
}

export function Audit({ params }) {
  const filters = Object.fromEntries(Object.keys(FILTERS).map((name) => [name, params.get(name)]));
  const query = { ...filters, limit: PAGE, cursor: params.get("cursor") };
  const live = useLive(String(queryOf(query)), (signal) => load(query, signal), { every: 5000 });
  const filtered = Object.values(filters).some(Boolean);
  const submit = (event) => {
    event.preventDefault();
    const typed = [...new FormData(event.target)].map(([name, value]) => [
      name,
      value === filters[name] ? value : value.trim(),
    ]);
    go(changed(Object.fromEntries(typed)));
  };
  const content = ({ entries, next }) => html`
    ${
      entries.length
        ? html`<${Table} caption="Audit trail" columns=${COLUMNS} rows=${entries} keyOf=${JSON.stringify} />`
        : html`<${Empty} title=${next ? "No match so far." : filtered ? "No entry matches." : "Nothing has been decided yet."}>
          ${next ? "The next page looks further back." : "Holds, expiries and erasures are recorded here."}
        <//>`
    }
    <${Pager} cursor=${query.cursor} next=${next} />
  `;
  return html`
    <${Governance} tab="audit" />
    <${Card} id="audit" title="Audit trail" note="The newest first">
      <form key=${String(queryOf(filters))} class="bar wrapping labelled" onSubmit=${submit}>
        ${Object.entries(FILTERS).map(([name, title]) =>
          html`<label>${title} <input name=${name} defaultValue=${filters[name] ?? ""} spellcheck=${false} /></label>`)}
        <button>Filter</button>
        ${filtered && html`<a class="button" href=${href("audit")}>Clear</a>`}
      </form>
      <${Loaded} live=${live} what="the audit trail">${content}<//>
    <//>
  `;
}
