// Finding executions.

import { Card, Pager, Table } from "../components/layout.js";
import { Empty, Loaded, Notice } from "../components/states.js";
import { Badge, IdLink, Labels, Name, Prose, Status, Time } from "../components/text.js";
import { get, noAnswer, pathOf, request } from "../lib/api.js";
import { save } from "../lib/files.js";
import { bytes, counted, duration, grouped, sentence } from "../lib/format.js";
import { useGet, useLive } from "../lib/live.js";
import { changed, href, paramsOf, route } from "../lib/router.js";
import { html, useEffect, useState, useTitle } from "../lib/ui.js";
import { Filters } from "./filters.js";

const PAGE = 50;
const LABELS_SHOWN = 3;

const withLabel = (pair) => changed({ label: [...new Set([...route.get().params.getAll("label"), pair])] });

function Identity({ execution_id: id, labels }) {
  const pairs = Object.entries(labels).filter(([key]) => key !== "engine_outcome");
  const more = pairs.length - LABELS_SHOWN;
  return html`
    <${IdLink} id=${id} />
    ${
      pairs.length > 0 &&
      html`<div class="labels">
      <${Labels} pairs=${pairs.slice(0, LABELS_SHOWN)} linkTo=${withLabel} />${more > 0 &&
        html`<span class="note">+${more}</span>`}
    </div>`
    }
  `;
}

const COLUMNS = [
  { title: "Execution", kind: "lead", cell: (run) => html`<${Identity} ...${run} />` },
  { title: "Status", cell: (run) => html`<${Status} ...${run} />` },
  {
    title: "Workflow",
    kind: "text",
    cell: ({ workflow }) =>
      workflow && html`<a class="plain" href=${changed({ workflow })}><${Name} name=${workflow} /></a>`,
  },
  { title: "Started", sort: "started", cell: (run) => html`<${Time} at=${run.started_at} />` },
  { title: "Ended", sort: "ended", cell: (run) => run.completed_at && html`<${Time} at=${run.completed_at} />` },
  {
    title: "Duration",
    sort: "duration",
    kind: "number",
    cell: (run) => run.completed_at && duration(run.duration_seconds),
  },
  { title: "Events", kind: "number", cell: (run) => run.event_count !== null && grouped(run.event_count) },
  {
    title: "Stored",
    cell: (run) =>
      html`<span class="note">${run.source}</span> ${run.holds.length > 0 && html`<${Badge} tone="warn">held<//>`}`,
  },
];

/** The listing knows only what is sealed and still there. By its id, an execution is found in any state. */
async function lookUp(text, signal) {
  for (const id of new Set([text, text.trim()])) {
    try {
      return { id, summary: await get(pathOf("executions", id), {}, signal) };
    } catch (error) {
      if (error.status === 410) return { id, gone: error.code };
      if (error.status !== 404) throw error;
    }
  }
  return null;
}

const Exact = ({ id, summary, gone }) => html`
  <${Notice} tone=${gone ? "warn" : "info"}>
    <p id="exact">
      <strong>Exactly this id: </strong><${IdLink} id=${id} /> ${gone ? `was ${gone}.` : html`<${Status} ...${summary} />`}
    </p>
  <//>
`;

function Download({ filters }) {
  const [job, setJob] = useState(null);
  const [error, setError] = useState(null);
  useEffect(() => () => job?.stop.abort(), [job?.stop]);
  const start = async (format) => {
    const stop = new AbortController();
    let size = 0;
    const counting = new TransformStream({
      transform(piece, queue) {
        setJob({ stop, size: (size += piece.length) });
        queue.enqueue(piece);
      },
    });
    setError(null);
    setJob({ stop, size });
    try {
      const response = await request("download", { ...filters, format }, stop.signal);
      save(await new Response(response.body.pipeThrough(counting)).blob().catch(noAnswer), `executions.${format}`);
    } catch (thrown) {
      if (!stop.signal.aborted) setError(thrown);
    }
    setJob(null);
  };
  return html`
    ${error && html`<span class="error" role="alert">Nothing was saved. ${sentence(error.message)}</span>`}
    <span class="note">${job ? `${bytes(job.size)} so far` : "Download all as"}</span>
    <button id="download-csv" class="small" disabled=${Boolean(job)} onClick=${() => start("csv")}>CSV</button>
    <button id="download-jsonl" class="small" disabled=${Boolean(job)} onClick=${() => start("jsonl")}>JSON lines</button>
    ${job && html`<button class="small" onClick=${() => job.stop.abort()}>Cancel</button>`}
  `;
}

function Nothing({ filtered }) {
  if (filtered)
    return html`<${Empty} title="No execution matches.">Try fewer words or filters. A label must match whole, in its own letter case.<//>`;
  return html`<${Empty} title="No executions yet.">Bring some in with <code>ebbtide import FILE</code>, or send events to ingest.<//>`;
}

export function Search({ params }) {
  const { cursor, sort, order, ...filters } = paramsOf(params);
  const text = params.get("q")?.trim() && params.get("q");
  useTitle(text ? `${text} · Executions` : "Executions");
  const page = useGet("executions", { ...filters, sort, order, cursor, limit: PAGE }, { keep: true });
  const exact = useLive(text, (signal) => lookUp(text, signal), { every: 5000 });
  const rows = page.busy ? undefined : page.data?.executions;
  const paged = Boolean(cursor || page.data?.next);
  // After the page, so that the counting never holds it up.
  const count = useGet(rows && paged && "count", filters, { every: 10_000, aside: true }).data;
  const total = paged
    ? count && `${count.more ? "Over " : ""}${counted(count.count, "execution")}`
    : rows && counted(rows.length, "execution");

  // An id that was entered, and can mean nothing else, opens at once. A link or Back always shows the list.
  const [entered, setEntered] = useState(null);
  useEffect(() => {
    if (!text || entered !== text || page.busy || exact.busy) return;
    setEntered(null);
    const alone = (rows ?? []).every((run) => run.execution_id === exact.data?.id);
    if (exact.data && alone) location.replace(href("executions", exact.data.id));
  });

  const sorted = { by: params.get("sort") ?? "started", ascending: params.get("order") === "asc" };
  const results = ({ executions, next, warnings, notice }) => html`
    ${warnings.map((warning) => html`<${Notice} tone="warn"><p><${Prose} text=${sentence(warning)} /></p><//>`)}
    ${
      executions.length
        ? html`<${Table} caption="Executions" columns=${COLUMNS} rows=${executions} keyOf=${(run) => run.execution_id}
          sorted=${sorted} />`
        : html`<${Nothing} filtered=${Boolean(cursor) || Object.keys(filters).length > 0} />`
    }
    ${!page.busy && html`<${Pager} cursor=${params.get("cursor")} next=${next} />`}
    ${notice && html`<p class="note footnote"><${Prose} text=${sentence(notice)} />.</p>`}
  `;
  return html`
    <h1 class="unread">Executions</h1>
    <${Filters} params=${params} onSearch=${setEntered} />
    ${exact.data && html`<${Exact} ...${exact.data} />`}
    <${Card}
      id="results"
      title="Results"
      note=${html`<span role="status">${total}</span>`}
      tools=${page.data?.executions.length > 0 && html`<${Download} filters=${{ ...filters, sort, order }} />`}
    >
      <${Loaded} live=${page} what="executions">${results}<//>
    <//>
  `;
}
