// One execution: how it ended, its steps and events, and what surrounds it.

import { Json } from "../components/json.js";
import { Card, Fields } from "../components/layout.js";
import { Empty, Loading, Notice, Trouble } from "../components/states.js";
import { Badge, Copy, Id, Labels, Name, Status, Time } from "../components/text.js";
import { findFailure } from "../history/failure.js";
import { bodyOf, useHistory } from "../history/load.js";
import { payloadsIn } from "../history/temporal.js";
import { pathOf } from "../lib/api.js";
import { duration, grouped, instant, sentence } from "../lib/format.js";
import { useGet } from "../lib/live.js";
import { href } from "../lib/router.js";
import { html, useMemo, useTitle } from "../lib/ui.js";
import { Events, EventLink } from "./events.js";
import { Related, Retention, Storage } from "./surroundings.js";
import { Timeline } from "./timeline.js";

const CHILDREN = 200;
const ENDINGS = { failed: "Why it failed", cancelled: "Why it was cancelled", abandoned: "Why it was abandoned" };

export function Execution({ id, params }) {
  useTitle(id);
  const live = useGet(pathOf("executions", id), {}, { every: 2000 });
  const summary = live.data;
  const search = (filters) => href("executions", "", filters);
  return html`
    <nav class="crumbs" aria-label="Path">
      <a href=${search()}>Executions</a>
      ${summary?.workflow && html`<a href=${href("workflows", summary.workflow)}><${Name} name=${summary.workflow} /></a>`}
    </nav>
    <div class="title">
      <h1><${Id} id=${id} /></h1>
      ${summary && html`<${Status} ...${summary} />`}
      ${summary?.holds.length > 0 && html`<${Badge} tone="warn">held<//>`}
      <${Copy} text=${id} label="Copy id" />
    </div>
    ${live.error && html`<${Absence} id=${id} ...${live} />`}
    ${summary ? html`<${Run} live=${live} params=${params} />` : !live.error && html`<${Loading} what="the execution" />`}
  `;
}

function Absence({ id, error, at }) {
  if (error.status === 410) {
    const when = /\d{4}-\S+Z$/.exec(error.message)?.[0];
    return html`
      <div id="gone" class="card">
        <${Empty} title=${error.code === "erased" ? "This execution was erased." : "This execution has expired."}>
          Nothing of it is served${when && html` since <${Time} at=${when} />`}.${" "}
          <a href=${href("audit", "", { execution_id: id })}>The audit trail</a> says who or what decided it, and why.
        <//>
      </div>
    `;
  }
  if (error.status !== 404) return html`<${Trouble} error=${error} what="this execution" at=${at} />`;
  return html`
    <div id="unknown" class="card">
      <${Empty} title="There is no execution with this id.">
        It appears here as soon as its first event arrives. <a href=${href("executions", "", { q: id })}>Search for a similar one</a>.
      <//>
    </div>
  `;
}

/** This owns the events, so they leave the page and memory the moment that the summary is refused. */
function Run({ live, params }) {
  const summary = live.data;
  const { execution_id: id, started_at: started, completed_at: ended, labels } = summary;
  const history = useHistory(live, params.get("after"));
  const why = useGet(pathOf("why", id), {}, { every: 5000 });
  const children = useGet(
    summary.child_count > 0 && "executions",
    { parent_id: id, order: "asc", limit: CHILDREN },
    { every: 5000 },
  );
  const figures = [
    ended
      ? ["Duration", duration(summary.duration_seconds)]
      : ["Running for", duration(Math.round(Math.max(live.at - instant(started), 0) / 1000))],
    ["Started", html`<${Time} at=${started} />`],
    ended && ["Ended", html`<${Time} at=${ended} />`],
    summary.event_count !== null && ["Events", grouped(summary.event_count)],
    summary.kind !== "execution" && ["Kind", html`<${Name} name=${summary.kind} />`],
  ];
  const pairs = Object.entries(labels);
  return html`
    <section id="outcome" class="card" aria-label="Outcome">
      <${Fields} kind="figures" of=${figures} />
      ${summary.status in ENDINGS && html`<${Failure} history=${history} status=${summary.status} />`}
    </section>
    ${summary.incomplete && html`<${Notice} tone="bad">
      <p><strong>This history is incomplete.</strong> Some of its events were lost; this is what is left.</p><//>`}
    ${history.error && !live.error && html`<${Trouble} error=${history.error} what="its events" />`}
    <div class="run">
      <div class="column">
        <${Timeline} history=${history} summary=${summary} offspring=${children.data?.executions} />
        <${Payloads} first=${history.events[0]} last=${history.ending} />
      </div>
      <div class="column side">
        <${Related} summary=${summary} history=${history} offspring=${children} />
        ${
          pairs.length > 0 &&
          html`<${Card} id="labels" title="Labels">
          <div class="labels"><${Labels} pairs=${pairs} /></div>
        <//>`
        }
        <${Retention} summary=${summary} why=${why} />
        <${Storage} summary=${summary} why=${why} />
      </div>
      <${Events} history=${history} summary=${summary} params=${params} />
    </div>
  `;
}

function Failure({ history, status }) {
  const found = useMemo(
    () => history.loaded && findFailure(history, status),
    [history, history.loaded, history.ending, status],
  );
  if (!found && (status !== "failed" || history.error)) return null;
  const step = !found && history.steps.all.findLast((each) => each.state === "failed" && !each.bound);
  const nothing = [
    step && html`The step <strong><${Name} name=${step.name} /></strong> failed. `,
    history.full ? "The events that are loaded give no message." : "None of its events has a message.",
  ];
  const event = found ? found.event : history.loaded && history.ending;
  return html`
    <div id="failure" data-tone=${status}>
      <h2>${ENDINGS[status]}</h2>
      ${
        found
          ? found.messages.map(
              (text, at) =>
                html`<p class="message" tabindex=${text.length > 300 ? 0 : undefined}>${at > 0 &&
                  html`<span class="note">Caused by: </span>`}${text}</p>`,
            )
          : html`<p>${history.loaded ? nothing : "Reading its events…"}</p>`
      }
      ${found?.trace && html`<details><summary>Stack trace</summary><pre tabindex="0">${found.trace}</pre></details>`}
      ${event && html`<p class="note">From <${EventLink} sequence=${event.sequence}>event ${grouped(event.number)}, <${Name} name=${event.type} /><//></p>`}
    </div>
  `;
}

/** A Temporal run's input and result. */
function Payloads({ first, last }) {
  const payloads = useMemo(() => {
    const of = (event, name) =>
      (event?.type.startsWith("WorkflowExecution") ? payloadsIn(bodyOf(event)) : []).filter(
        (each) => each.name === name,
      );
    return [
      ["input", of(first, "input")],
      ["result", of(last, "result")],
    ].filter(([, some]) => some.length);
  }, [first, last]);
  const card = ([name, some]) => html`
    <${Card} id=${name} title=${sentence(name)} note="decoded from base64">
      ${some.map(({ text }, at) => html`<${Json} text=${text} label=${`${sentence(name)} ${at + 1}`} />`)}
    <//>
  `;
  return payloads.length > 0 && html`<div class="pair">${payloads.map(card)}</div>`;
}
