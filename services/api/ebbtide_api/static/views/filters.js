// The search box, and every filter of the api's. The address holds them under the api's own names.

import { Name } from "../components/text.js";
import { changed, go, href, paramsOf } from "../lib/router.js";
import { html, useLayoutEffect, useRef, useState } from "../lib/ui.js";

export const STATUSES = ["running", "completed", "failed", "cancelled", "abandoned"];
const RECENT = { "Last hour": 1, "Last 24 hours": 24, "Last 7 days": 168, "Last 30 days": 720 };
const TIME = { hint: "2024-03-04 12:00", time: true };
const FIELDS = {
  workflow: { title: "Workflow", hint: "The whole name" },
  workflow_like: { title: "Workflow like", hint: "billing/*" },
  id_prefix: { title: "Id begins with" },
  parent_id: { title: "Parent's id" },
  from: { title: "Started from (UTC)", ...TIME },
  to: { title: "Started to (UTC)", ...TIME },
  ended_from: { title: "Ended from (UTC)", ...TIME },
  ended_to: { title: "Ended to (UTC)", ...TIME },
  min_seconds: { title: "Seconds at least" },
  max_seconds: { title: "Seconds at most" },
  kind: { title: "Kind", hint: "execution" },
  label: { title: "Label", hint: "Add a key:value" },
  source: { title: "Stored in", choices: { hot: "The hot tier", archive: "The archive" } },
  versions: { title: "Job and dataset versions", choices: { false: "Left out" } },
  held: { title: "Held", choices: { true: "Under a hold", false: "Under no hold" } },
};

export const hoursAgo = (hours) => `${new Date(Date.now() - hours * 3_600_000).toISOString().slice(0, 16)}:00Z`;

/** A time as people type it, or copy it from this page, as the api takes it. */
function timeOf(text) {
  const [, day, minute, second = ":00", offset = "Z"] =
    text.match(/^(\d{4}-\d\d-\d\d)[ T]+(\d\d:\d\d)(:\d\d(?:\.\d+)?)? *(?:UTC|Z|([+-]\d\d:\d\d))?$/i) ?? [];
  return day ? `${day}T${minute}${second}${offset}` : text;
}

function read(form, params) {
  const values = { q: form.elements.q.value };
  for (const [name, { time }] of Object.entries(FIELDS)) {
    const { value } = form.elements[name];
    // A name that came from a link may really have spaces around it.
    values[name] = value === params.get(name) ? value : time ? timeOf(value.trim()) : value.trim();
  }
  return { ...values, label: [...new Set([...params.getAll("label"), values.label.replace(/\s*:\s*/, ":")])] };
}

function Field({ name, title, hint, choices }) {
  const options =
    choices &&
    Object.entries({ "": "Any", ...choices }).map(([value, text]) => html`<option value=${value}>${text}</option>`);
  return html`
    <label>
      ${title}
      ${options ? html`<select name=${name}>${options}</select>`
        : html`<input name=${name} placeholder=${hint} autocapitalize="off" spellcheck=${false} />`}
    </label>
  `;
}

function Chips({ params }) {
  const given = [...params].filter(([name]) => !["q", "status", "sort", "order", "cursor"].includes(name));
  const chip = ([name, value]) => html`
    <a class="chip" href=${changed({ [name]: params.getAll(name).filter((other) => other !== value) })}>
      <span class="unread">Remove the filter </span>
      <span class="key">${FIELDS[name]?.title ?? name}</span> <${Name} name=${FIELDS[name]?.choices?.[value] ?? value} />
    </a>
  `;
  const { sort, order } = paramsOf(params);
  const any = given.length > 0 || params.has("q") || params.has("status");
  return any && html`${given.map(chip)}<a class="clear" href=${href("executions", "", { sort, order })}>Clear all</a>`;
}

export function Filters({ params, onSearch }) {
  const form = useRef(null);
  const [open, setOpen] = useState(false);
  useLayoutEffect(() => {
    for (const name of ["q", ...Object.keys(FIELDS)]) {
      form.current.elements[name].value = name === "label" ? "" : (params.get(name) ?? "");
    }
  }, [String(params)]);
  const apply = (changes) => go(changed({ ...read(form.current, params), ...changes }));
  const submit = (event) => {
    event.preventDefault();
    onSearch(form.current.elements.q.value);
    apply();
  };
  const statuses = params.getAll("status").flatMap((each) => each.split(","));
  const toggle = (status) => {
    const on = statuses.includes(status);
    const click = () => apply({ status: on ? statuses.filter((other) => other !== status) : [...statuses, status] });
    return html`<button type="button" class="toggle" data-tone=${status} aria-pressed=${on}
      onClick=${click}>${status}</button>`;
  };
  const recent = ({ target }) => {
    apply({ from: target.value === "any" ? null : hoursAgo(RECENT[target.value]), to: null });
    target.value = "";
  };
  return html`
    <form id="search" class="card" role="search" ref=${form} onSubmit=${submit}>
      <div class="bar">
        <input
          name="q"
          type="search"
          aria-label="Search for an id, part of a name, or key:value"
          placeholder="Id, name or key:value"
          autocomplete="off"
          autocapitalize="off"
          spellcheck=${false}
        />
        <button class="primary">Search</button>
      </div>
      <div class="bar wrapping">
        <div class="toggles" role="group" aria-label="Status">${STATUSES.map(toggle)}</div>
        <select class="small" aria-label="Started within" onChange=${recent}>
          <option value="" hidden>Started…</option>
          <option value="any">Any time</option>
          ${Object.keys(RECENT).map((text) => html`<option>${text}</option>`)}
        </select>
        <button id="more-filters" type="button" class="small" aria-expanded=${open} aria-controls="fields"
          onClick=${() => setOpen(!open)}>
          More filters
        </button>
        <${Chips} params=${params} />
      </div>
      <div id="fields" hidden=${!open}>
        ${Object.entries(FIELDS).map(([name, field]) => html`<${Field} name=${name} ...${field} />`)}
        <button>Apply</button>
      </div>
    </form>
  `;
}
