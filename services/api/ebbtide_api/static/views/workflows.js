// Runs, failure rate and duration over time: of all workflows, or of one.

import { Chart, roundUp } from "../components/chart.js";
import { Card, Fields, Pager, Table, Tabs } from "../components/layout.js";
import { Empty, Loaded } from "../components/states.js";
import { Name } from "../components/text.js";
import { get } from "../lib/api.js";
import { counted, duration, grouped, percent, sentence } from "../lib/format.js";
import { useLive } from "../lib/live.js";
import { amend, changed, href } from "../lib/router.js";
import { html, useTitle } from "../lib/ui.js";
import { hoursAgo, STATUSES } from "./filters.js";

const HOUR = 3_600_000;
const [PAGE, MOST_POINTS] = [50, 600];
const RANGES = new Map([
  ["24h", ["24 hours", 24]],
  ["7d", ["7 days", 168]],
  ["30d", ["30 days", 720]],
  ["1y", ["A year", 8760]],
]);
// Each period, the most hours that are drawn by it, and how many characters of a time name one.
const PERIODS = [
  ["hour", 72, 16],
  ["day", 120 * 24, 10],
  ["week", 730 * 24, 10],
  ["month", Infinity, 7],
];
const TIME_STEPS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10_800, 21_600, 43_200];
const NONE = {
  executions: 0,
  ...Object.fromEntries(STATUSES.map((status) => [status, 0])),
  failure_rate: null,
  p50_seconds: null,
  p95_seconds: null,
};

const timeStep = (seconds) =>
  seconds < 1 ? roundUp(seconds) : (TIME_STEPS.find((each) => each >= seconds) ?? roundUp(seconds / 86_400) * 86_400);

async function load(workflow, hours, signal) {
  const filters = { workflow, versions: false, from: hours && hoursAgo(hours) };
  const edge = async (order) =>
    Date.parse((await get("executions", { ...filters, order, limit: 1 }, signal)).executions[0]?.started_at);
  const span = hours ?? Math.abs((await edge("desc")) - (await edge("asc"))) / HOUR;
  const [period, , length] = PERIODS.find(([, most]) => !(span > most));
  const stats = await get("stats", { ...filters, by: "workflow", period }, signal);
  return { ...stats, filters, period, points: pointsOf(stats.by_period, period, length, filters) };
}

function moved(ms, period, by) {
  if (period !== "month") return ms + by * HOUR * { hour: 1, day: 24, week: 168 }[period];
  const date = new Date(ms);
  return date.setUTCMonth(date.getUTCMonth() + by);
}

/** A point for every period, the empty ones too: a workflow that has stopped must look it. */
function pointsOf(groups, period, length, filters) {
  if (!groups.length) return [];
  const known = new Map(groups.map((group) => [Date.parse(group.start), group]));
  let [first, last] = [groups[0], groups.at(-1)].map((group) => Date.parse(group.start));
  while (filters.from && first > Date.parse(filters.from)) first = moved(first, period, -1);
  while (filters.from && moved(last, period, 1) <= Date.now()) last = moved(last, period, 1);
  let starts = [first];
  while (starts.at(-1) < last && starts.length <= MOST_POINTS) starts.push(moved(starts.at(-1), period, 1));
  // A few runs with a wild clock would otherwise stretch the axis over centuries.
  if (starts.length > MOST_POINTS) starts = [...known.keys()].slice(-MOST_POINTS);
  return starts.map((start) => {
    const from = new Date(start).toISOString();
    const to = new Date(moved(start, period, 1) - 1).toISOString().replace("Z", "999Z");
    const name = from.slice(0, length).replace("T", " ");
    const label = `${period === "week" ? "Week of " : ""}${name} UTC`;
    const address = href("executions", "", { ...filters, from: filters.from > from ? filters.from : from, to });
    return { ...NONE, ...known.get(start), label, tick: period === "hour" ? name.slice(5) : name, href: address };
  });
}

const figureColumns = (linkTo) => [
  { title: "Runs", sort: "executions", kind: "number", cell: (row) => linkTo(row, {}, row.executions) },
  { title: "Running", sort: "running", kind: "number", cell: (row) => linkTo(row, { status: "running" }, row.running) },
  { title: "Failed", sort: "failed", kind: "number", cell: (row) => linkTo(row, { status: "failed" }, row.failed) },
  { title: "Failure rate", sort: "failure_rate", kind: "number", cell: (row) => percent(row.failure_rate) },
  { title: "Median", sort: "p50_seconds", kind: "number", cell: (row) => duration(row.p50_seconds) },
  { title: "95th percentile", sort: "p95_seconds", kind: "number", cell: (row) => duration(row.p95_seconds) },
];

function Charts({ total, points, period }) {
  const field = (name, tone, key) => ({ name, tone, of: (point) => point[key] });
  const runs = STATUSES.filter((status) => total[status]).map((status) => field(status, status, status));
  const durations = [field("median", "info", "p50_seconds"), field("95th percentile", "warn", "p95_seconds")];
  const shared = { points, summary: total };
  return html`
    <div class="charts">
      <${Chart} title=${`Runs per ${period} (UTC)`} series=${runs} bars format=${grouped}
        step=${(n) => roundUp(Math.max(n, 1))} ...${shared} />
      <${Chart} title="Failure rate" series=${[field("failed", "failed", "failure_rate")]} format=${percent}
        step=${(n) => (n > 0.2 ? 0.25 : roundUp(n))} ...${shared} />
      <${Chart} title="Duration" series=${durations} format=${duration} step=${timeStep} ...${shared} />
    </div>
  `;
}

function ByWorkflow({ by_workflow: all, filters, params }) {
  const find = params.get("find") ?? "";
  const sorted = { by: params.get("sort") ?? "executions", ascending: params.get("order") === "asc" };
  const rows = all
    .filter(({ workflow }) =>
      find
        .toLowerCase()
        .split(/\s+/)
        .every((word) => (workflow ?? "").toLowerCase().includes(word)),
    )
    .sort((a, b) => ((b[sorted.by] ?? -1) - (a[sorted.by] ?? -1)) * (sorted.ascending ? -1 : 1));
  const first = Number(params.get("cursor")) || 0;
  const name = ({ workflow }) =>
    workflow
      ? html`<a href=${href("workflows", workflow, { last: params.get("last") })}><${Name} name=${workflow} /></a>`
      : html`<span class="note">No workflow</span>`;
  const linkTo = ({ workflow }, more, count) =>
    workflow && count
      ? html`<a href=${href("executions", "", { ...filters, workflow, ...more })}>${grouped(count)}</a>`
      : grouped(count);
  const columns = [{ title: "Workflow", kind: "lead", cell: name }, ...figureColumns(linkTo)];
  const box = html`<input type="search" aria-label="Find a workflow" placeholder="Find a workflow" value=${find}
    onInput=${(event) => amend({ find: event.target.value })} />`;
  return html`
    <${Card} id="workflows" title="By workflow" note=${counted(rows.length, "workflow")} tools=${box}>
      ${
        rows.length
          ? html`<${Table} caption="Workflows" columns=${columns} rows=${rows.slice(first, first + PAGE)}
            keyOf=${(row) => row.workflow} sorted=${sorted} />`
          : html`<${Empty} title="No workflow matches." />`
      }
      <${Pager} cursor=${params.get("cursor")} next=${first + PAGE < rows.length && String(first + PAGE)} />
    <//>
  `;
}

function ByPeriod({ points, period }) {
  const linkTo = (row, { status }, count) =>
    count ? html`<a href=${row.href + (status ? `&status=${status}` : "")}>${grouped(count)}</a>` : "0";
  const columns = [
    { title: sentence(period), kind: "lead", cell: (row) => row.label },
    ...figureColumns(linkTo).map(({ sort, ...column }) => column),
  ];
  return html`
    <${Card} id="periods" title=${`By ${period}`}>
      <${Table} caption="Periods with runs" columns=${columns}
        rows=${points.filter((point) => point.executions).reverse()} />
    <//>
  `;
}

export function Workflows({ id: workflow, params }) {
  useTitle(workflow ? `${workflow} · Workflows` : "Workflows");
  const last = params.get("last");
  const hours = RANGES.get(last)?.[1];
  const live = useLive(`${workflow} ${hours}`, (signal) => load(workflow, hours, signal), { every: 5000, keep: true });
  const ranges = [...RANGES].map(([name, [text]]) => [changed({ last: name }), text, name === last]);
  const content = (stats) => {
    const { total, filters } = stats;
    if (!total.executions) {
      const all = html`<a href=${href("executions", "", { workflow })}>Search all executions</a>`;
      return html`<div class="card">
        <${Empty} title=${hours ? "No runs started in this time." : "No runs yet."}>${all}<//></div>`;
    }
    const link = (more, count) =>
      html`<a href=${href("executions", "", { ...filters, ...more })}>${grouped(count)}</a>`;
    const figures = [
      ["Runs", link({}, total.executions)],
      ["Running", link({ status: "running" }, total.running)],
      ["Failed", link({ status: "failed" }, total.failed)],
      ["Failure rate", percent(total.failure_rate)],
      ["Median duration", duration(total.p50_seconds)],
      [
        "Longest",
        html`<a href=${href("executions", "", { ...filters, sort: "duration" })}>${duration(total.max_seconds)}</a>`,
      ],
    ];
    return html`
      <div id="totals" class="card"><${Fields} kind="figures" of=${figures} /></div>
      <${Charts} ...${stats} />
      ${workflow ? html`<${ByPeriod} ...${stats} />` : html`<${ByWorkflow} ...${stats} params=${params} />`}
    `;
  };
  return html`
    ${workflow &&
      html`<nav class="crumbs" aria-label="Path"><a href=${href("workflows", "", { last })}>Workflows</a></nav>`}
    <div class="title">
      <h1>${workflow ? html`<${Name} name=${workflow} />` : "Workflows"}</h1>
      <${Tabs} label="Started within" of=${[...ranges, [changed({ last: null }), "All time", !hours]]} />
    </div>
    <${Loaded} live=${live} what="statistics">${content}<//>
  `;
}
