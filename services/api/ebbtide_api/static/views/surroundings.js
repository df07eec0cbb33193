// What surrounds an execution: its relatives, where it is stored, and what keeps it.

import { HoldScope } from "../components/hold.js";
import { Card, Fields } from "../components/layout.js";
import { Loaded } from "../components/states.js";
import { IdLink, Name, Prose, Status, Time } from "../components/text.js";
import { counted, grouped, words } from "../lib/format.js";
import { href } from "../lib/router.js";
import { html, useMemo, useState } from "../lib/ui.js";

const SHOWN = 5;

function Some({ of, item }) {
  const [all, setAll] = useState(false);
  return html`
    <ul class="list">${(all ? of : of.slice(0, SHOWN)).map((each) => html`<li>${item(each)}</li>`)}</ul>
    ${of.length > SHOWN && html`<button class="small" onClick=${() => setAll(!all)}>${all ? "Show fewer" : `Show ${grouped(of.length - SHOWN)} more`}</button>`}
  `;
}

export function Related({ summary, history, offspring }) {
  const { execution_id: id, parent_id: parent, child_count: count, refs, labels } = summary;
  const link = (other) => html`<${IdLink} id=${other} />`;
  const stored = offspring.data?.executions ?? [];
  // Temporal names each child in the parent's own events, whether or not the child is stored here.
  const children = useMemo(() => {
    const named = history.steps.all
      .filter((step) => step.child)
      .map((step) => [step.child, { execution_id: step.child }]);
    return [...new Map([...named, ...stored.map((run) => [run.execution_id, run])]).values()];
  }, [history, history.loaded && history.events.length, offspring.data]);
  const child = (run) => html`${link(run.execution_id)} ${run.status && html`<${Status} status=${run.status} />`}`;
  const fields = [
    parent && ["Parent", link(parent)],
    labels.continued_from && ["Continued from", link(labels.continued_from)],
    labels.continued_as && ["Continued as", link(labels.continued_as)],
    (count > 0 || children.length > 0) && [
      "Children",
      html`<${Some} of=${children} item=${child} />`,
      count > 0 &&
        html`<a href=${href("executions", "", { parent_id: id })}>Search its ${count === 1 ? "child" : `${grouped(count)} children`}</a>`,
    ],
    refs.length > 0 && ["References", html`<${Some} of=${refs} item=${link} />`],
  ];
  return (
    fields.some(Boolean) && html`<${Card} id="related" title="Related"><${Fields} kind="stacked" of=${fields} /><//>`
  );
}

export function Retention({ summary: { holds }, why }) {
  const hold = (each) => html`
    <li class="hold">
      <strong>Hold${each.name && html` <${Name} name=${each.name} />`}: ${each.reason}</strong>
      <p>On <${HoldScope} hold=${each} /></p>
      <p class="note">By ${each.by}, <${Time} at=${each.placed_at} /></p>
    </li>
  `;
  const expiry = ({ retention: { expires_at: at, rule, details } }) => {
    const when = holds.length ? "Not while it is held" : at ? html`<${Time} at=${at} />` : "No date is set";
    return html`
      <${Fields} of=${[["Expires", when], rule && ["Rule", html`<${Name} name=${rule} />`]]} />
      ${details.filter((text) => !text.startsWith("It stays while there is a hold")).map((text) =>
        html`<p class="note"><${Prose} text=${text} /></p>`)}
    `;
  };
  return html`
    <${Card} id="retention" title="Retention">
      ${holds.length ? html`<ul class="list">${holds.map(hold)}</ul>` : html`<${Fields} of=${[["Holds", "None"]]} />`}
      <${Loaded} live=${why} what="when it expires">${expiry}<//>
    <//>
  `;
}

export function Storage({ summary: { source, archived_at: archived }, why: { data: why } }) {
  const places = [
    why?.unsealed_records > 0 && ["Tail", counted(why.unsealed_records, "unsealed event")],
    why?.hot_records > 0 && [
      "Hot tier",
      `${counted(why.hot_records, "event")} in ${counted(why.parts.length, "part")}`,
    ],
    ["Archived", archived ? html`<${Time} at=${archived} />` : "Not yet"],
    why?.released_by && ["Kept hot as", words(why.reason)],
  ];
  return html`
    <${Card} id="storage" title="Storage">
      <${Fields} of=${[["Read from", source === "hot" ? "The hot tier" : "The archive"], ...places]} />
      ${why && html`<p class="note">
        <${Prose} text=${why.detail + (why.released_by ? ` Released by ${why.released_by}.` : "")} /></p>`}
      ${
        why?.parts.length > 0 &&
        html`<details><summary>Its parts</summary><${Some} of=${why.parts} item=${({ name }) =>
          html`<${IdLink} view="parts" id=${name} />`} /></details>`
      }
    <//>
  `;
}
