// Requests to erase, and how far each has come.

import { Card, Fields, Pager, Table } from "../components/layout.js";
import { Empty, Loaded } from "../components/states.js";
import { Badge, Id, IdLink, Name, Prose, Time } from "../components/text.js";
import { pathOf } from "../lib/api.js";
import { counted, grouped, words } from "../lib/format.js";
import { useGet } from "../lib/live.js";
import { href } from "../lib/router.js";
import { html, useTitle } from "../lib/ui.js";
import { Governance } from "./governance.js";

const PAGE = 50;

const State = ({ state }) => html`<${Badge} tone=${state === "complete" ? "good" : "warn"}>${state}<//>`;

function Progress({ state, erased, pending, undecided, skipped, remaining }) {
  const [done, all] = [erased - pending, erased + undecided];
  const places = Object.keys(remaining).map(words);
  return html`
    <progress aria-label="Executions gone from every place" max=${all || 1}
      value=${all ? done : Number(state === "complete")} />
    <p>${grouped(done)} of ${grouped(all)} gone${skipped > 0 && `, ${grouped(skipped)} skipped`}</p>
    ${places.length > 0 && html`<p class="note">Still in: ${places.join(", ")}</p>`}
  `;
}

const COLUMNS = [
  { title: "Request", kind: "lead", cell: (request) => html`<${IdLink} view="erasures" id=${request.request_id} />` },
  { title: "State", cell: (request) => html`<${State} ...${request} />` },
  { title: "Progress", kind: "text", cell: (request) => html`<${Progress} ...${request} />` },
  { title: "Reason", kind: "text", cell: (request) => request.reason },
  { title: "By", kind: "text", cell: (request) => request.by },
  { title: "Requested", cell: (request) => html`<${Time} at=${request.requested_at} />` },
];
const PLACES = [
  { title: "Place", kind: "lead", cell: ([name]) => words(name) },
  { title: "Left", kind: "number", cell: ([, place]) => counted(place.executions, "execution") },
  {
    title: "Why",
    kind: "text",
    cell: ([, place]) => place.reasons.map((text) => html`<p><${Prose} text=${text} /></p>`),
  },
];

export function Erasures({ params }) {
  const cursor = params.get("cursor");
  const live = useGet("erasures", { limit: PAGE, cursor });
  const content = ({ erasures, next }) => html`
    ${
      erasures.length
        ? html`<${Table} caption="Erasures" columns=${COLUMNS} rows=${erasures} keyOf=${(request) => request.request_id} />`
        : html`<${Empty} title="No erasure has been requested."><code>ebbtide erase</code> removes executions from every store.<//>`
    }
    <${Pager} cursor=${cursor} next=${next} />
  `;
  return html`
    <${Governance} tab="erasures" />
    <${Card} id="erasures" title="Erasures" note="The newest first">
      <${Loaded} live=${live} what="erasures">${content}<//><//>
  `;
}

export function Erasure({ id }) {
  useTitle(`Erasure ${id}`);
  const live = useGet(pathOf("erasures", id));
  const content = (request) => {
    const places = Object.entries(request.remaining);
    const chosen = request.filters.length
      ? request.filters.map((each) => html`<p><${Name} name=${each} /></p>`)
      : "Their ids";
    const fields = [
      ["Progress", html`<${Progress} ...${request} />`],
      ["Reason", request.reason],
      ["By", request.by],
      ["Chosen by", chosen, request.descendants && "with their descendants"],
      ["Requested", html`<${Time} at=${request.requested_at} />`],
      request.completed_at && ["Completed", html`<${Time} at=${request.completed_at} />`],
      ["Decisions", html`<a href=${href("audit", "", { request_id: id })}>In the audit trail</a>`],
    ];
    return html`
      <div id="erasure" class="card"><${Fields} of=${fields} /></div>
      ${places.length > 0 && html`<${Card} id="remaining" title="What is left">
        <${Table} caption="Places" columns=${PLACES} rows=${places} /><//>`}
    `;
  };
  return html`
    <nav class="crumbs" aria-label="Path"><a href=${href("erasures")}>Erasures</a></nav>
    <div class="title"><h1>Erasure <${Id} id=${id} /></h1>${live.data && html`<${State} ...${live.data} />`}</div>
    <${Loaded} live=${live} what="this erasure">${content}<//>
  `;
}
