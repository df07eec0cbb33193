// What is wrong, and what is stored where.

import { Card, Fields, Table } from "../components/layout.js";
import { Loading, Notice, Trouble } from "../components/states.js";
import { Badge, Command, IdLink, Name, Prose, Time } from "../components/text.js";
import { bytes, counted, duration, grouped, percent, sentence, words } from "../lib/format.js";
import { html, useTitle } from "../lib/ui.js";
import { Parts } from "./parts.js";

const SERVICE_TONES = { ok: "good", paused: "warn" };
const STAGES = [
  { title: "Stage", kind: "lead", cell: (stage) => sentence(words(stage.stage)) },
  { title: "Count", kind: "number", cell: (stage) => counted(stage.count, stage.unit) },
  { title: "Size", kind: "number", cell: (stage) => bytes(stage.bytes) },
  {
    title: "Longest wait",
    kind: "number",
    cell: (stage) => stage.lag_seconds !== null && duration(Math.round(stage.lag_seconds)),
  },
];
const SERVICES = [
  { title: "Service", kind: "lead", cell: (service) => service.service },
  { title: "State", cell: ({ state }) => html`<${Badge} tone=${SERVICE_TONES[state] ?? "bad"}>${state}<//>` },
  { title: "Doing", kind: "text", cell: doing },
  {
    title: "Instance",
    kind: "text",
    cell: (service) => html`<span class="note">${service.instance} ${service.version}</span>`,
  },
];
const SOURCES = [
  {
    title: "Source",
    kind: "lead",
    cell: (source) => html`<${Name} name=${source.name} /> <span class="note">${source.kind}</span>`,
  },
  {
    title: "State",
    cell: ({ failing }) => html`<${Badge} tone=${failing ? "bad" : "good"}>${failing ? "failing" : "collecting"}<//>`,
  },
  {
    title: "Behind by",
    kind: "number",
    cell: ({ lag_seconds: lag }) => (lag === null ? "not caught up yet" : duration(Math.round(lag))),
  },
  { title: "Runs", kind: "number", cell: (source) => grouped(source.runs) },
  {
    title: "Last error",
    kind: "text",
    cell: (source) => source.last_error && html`${source.last_error} <${Time} at=${source.last_error_at} />`,
  },
];

function doing({ state, stage, done, total, standby, seen_seconds_ago: seen }) {
  if (state === "absent") return "never heard from";
  if (state === "stale" || state === "stopped") return `last heard from ${duration(Math.round(seen))} ago`;
  return standby ? "standby" : stage + (total ? ` ${grouped(done)} of ${grouped(total)}` : "");
}

function Problem({ kind, cause, remedy, command, execution_id: execution, part, request_id: request }) {
  const links = [
    execution && ["Execution", html`<${IdLink} id=${execution} />`],
    part && ["Part", html`<${IdLink} view="parts" id=${part} />`],
    request && ["Erasure", html`<${IdLink} view="erasures" id=${request} />`],
  ];
  return html`
    <li class="problem" data-kind=${kind}>
      <h3>${sentence(cause)}</h3>
      <p><${Prose} text=${sentence(remedy)} />.</p>
      ${links.some(Boolean) && html`<${Fields} of=${links} />`} ${command && html`<${Command} command=${command} />`}
    </li>
  `;
}

/** All is called well only on a fresh answer. */
function Problems({ data: { problems, next_step: next }, error, late }) {
  const unsure = error || late;
  const title = problems.length ? counted(problems.length, "problem") : unsure ? "Health is unknown" : "No problems";
  return html`
    <div id="problems" data-tone=${problems.length || unsure ? "bad" : "good"}>
      <${Card} title=${title}>
        ${problems.length > 0 && html`<ul>${problems.map((problem) => html`<${Problem} ...${problem} />`)}</ul>`}
        ${next.advice && html`<p class="note">Next step: <${Prose} text=${next.advice} /></p>`}
      <//>
    </div>
  `;
}

function Totals({ executions: { total, running, archived }, tail, hot, archive, prune }) {
  const figures = [
    ["Executions", `${grouped(total)} sealed`, `${grouped(running)} running, ${grouped(archived)} archived`],
    [
      "Tail",
      bytes(tail.bytes),
      `of ${bytes(tail.max_bytes)}; ${counted(tail.unsealed_records, "event")} not sealed yet`,
    ],
    ["Hot", bytes(hot.bytes), `in ${counted(hot.parts, "part")}; pruning is ${prune.enabled ? "on" : "off"}`],
    [
      "Archive",
      bytes(archive.bytes),
      archive.enabled
        ? `${grouped(archive.due_executions)} due, ${grouped(archive.failing_executions)} failing`
        : `off: ${archive.reason}`,
    ],
  ];
  return html`<div id="totals" class="card"><${Fields} kind="figures" of=${figures} /></div>`;
}

function Savings({ savings: { received_bytes: received, kept_bytes: kept, whole }, footprint }) {
  const meter = (size, tone) =>
    html`<span class="meter" data-tone=${tone}><i style=${{ width: `${(100 * size) / (Math.max(received, kept) || 1)}%` }} /></span>`;
  const least = whole ? "" : "at least ";
  const none = whole ? "nothing saved yet" : "not known yet: the count began after an upgrade or a restore";
  const note = received > kept ? `${least}${bytes(received - kept)} saved, ${percent(1 - kept / received)}` : none;
  const places = ["hot", "views", "NATS", "archive"].map(
    (name) => `${name} ${bytes(footprint[`${name.toLowerCase()}_bytes`])}`,
  );
  return html`
    <${Card} id="savings" title="Saved" note=${note}>
      <${Fields} of=${[
        ["Received", [least, bytes(received), meter(received)]],
        ["Kept", [bytes(kept), meter(kept, "info")]],
        ["Footprint", places.join(", ")],
      ]} />
    <//>
  `;
}

function Safeguards({ durability, hot: { target, volume }, expiry }) {
  const replica = ({ name, error, parts_lacking: lacking }) => [
    `Replica ${name}`,
    error || (lacking ? `lacks ${counted(lacking, "part")}` : "up to date"),
  ];
  const fields = [
    ["Durability", sentence(durability.summary)],
    ...durability.replicas.map(replica),
    volume && ["Hot volume", `${bytes(volume.free_bytes)} free of ${bytes(volume.total_bytes)}`],
    target && ["Size target", target.met ? "Met" : `${bytes(target.over_bytes)} over`],
    [
      "Expiry",
      html`${expiry.enabled ? "On" : "Off"}; ${counted(expiry.holds, "hold")}${expiry.next_pass_at &&
        html`; next pass <${Time} at=${expiry.next_pass_at} />`}`,
    ],
  ];
  return html`<${Card} id="safeguards" title="Safeguards"><${Fields} of=${fields} /><//>`;
}

export function Health({ status: live }) {
  useTitle("Health");
  const { data: status, error, late, at } = live;
  const stages = status?.stages.filter((stage) => stage.count);
  return html`
    <div class="title"><h1>Health</h1>${status &&
      html`<span class="note">log <${Name} name=${status.log} />, version ${status.version}</span>`}</div>
    ${error && html`<${Trouble} error=${error} what="the log's health" at=${at} />`}
    ${late && !error && html`<${Notice} tone="bad">
      <p><strong>The api is slow to answer.</strong> What is shown is from <${Time} at=${at} />.</p><//>`}
    ${
      status
        ? html`
          <${Problems} ...${live} />
          <${Totals} ...${status} />
          <div class="pair">
            <div class="column">
              ${status.savings && html`<${Savings} ...${status} />`}
              ${stages.length > 0 && html`<${Card} id="stages" title="Stages">
                <${Table} caption="Stages" columns=${STAGES} rows=${stages} /><//>`}
              <${Safeguards} ...${status} />
            </div>
            <${Card} id="services" title="Services">
              <${Table} caption="Services" columns=${SERVICES} rows=${status.services} /><//>
          </div>
          ${status.sources.length > 0 && html`<${Card} id="sources" title="Sources">
            <${Table} caption="Sources" columns=${SOURCES} rows=${status.sources} /><//>`}
          <${Parts} ...${status} />
        `
        : !error && html`<${Loading} what="the log's health" />`
    }
  `;
}
