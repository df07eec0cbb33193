// The hot tier's parts: all of them along the sequence, and one by itself.

import { Card, Fields, Table } from "../components/layout.js";
import { Empty, Loaded } from "../components/states.js";
import { Id, IdLink, Prose, Time } from "../components/text.js";
import { pathOf } from "../lib/api.js";
import { bytes, counted, grouped, sentence, words } from "../lib/format.js";
import { useGet } from "../lib/live.js";
import { href } from "../lib/router.js";
import { html, useMemo, useTitle } from "../lib/ui.js";

const SEQUENCES_A_MESSAGE = 1024;
const LARGEST = 10;
const Reason = ({ reason }) => html`<span data-reason=${reason}>${words(reason)}</span>`;
const PARTS = [
  { title: "Part", kind: "lead", cell: (part) => html`<${IdLink} view="parts" id=${part.name} />` },
  { title: "Size", kind: "number", cell: (part) => bytes(part.bytes) },
  { title: "Kept as", cell: (part) => html`<${Reason} ...${part} />` },
  { title: "Released by", kind: "text", cell: (part) => html`<${Prose} text=${part.released_by} />` },
];
const HOLDERS = [
  { title: "Execution", kind: "lead", cell: (holder) => html`<${IdLink} id=${holder.execution_id} />` },
  { title: "Kept as", cell: (holder) => html`<${Reason} ...${holder} />` },
];

function Strip({ parts, floor, label }) {
  // A message takes its whole span of sequences, however few events it holds.
  const end = (part) => (Math.floor(part.max_sequence / SEQUENCES_A_MESSAGE) + 1) * SEQUENCES_A_MESSAGE;
  const first = Math.min(floor || Infinity, ...parts.map((part) => part.min_sequence));
  const last = Math.max(floor, ...parts.map(end));
  const share = (sequence) => (100 * Math.max(sequence - first, 0)) / (last - first || 1);
  const width = (part) => share(end(part)) - share(part.min_sequence);
  const draw = (part) => html`
    <rect
      class=${part.local ? "part" : "part evicted"}
      data-reason=${part.reason}
      x=${`${share(part.min_sequence)}%`}
      width=${`${Math.max(width(part), 0.25)}%`}
      y="20"
      height="36"
      rx="3"
      onClick=${() => (location.hash = href("parts", part.name))}
    >
      <title>${part.name}: ${bytes(part.bytes)}, ${words(part.reason)}</title>
    </rect>
  `;
  const at = `${share(floor)}%`;
  // A compacted part can span others, so the widest lie at the back.
  return html`
    <svg class="strip" height="76" role="img"
      aria-label=${`${counted(parts.length, "part")} by sequence; ${label} ${grouped(floor)}`}>
      <rect class="ground" y="20" width="100%" height="36" rx="4" />
      ${parts.toSorted((a, b) => width(b) - width(a)).map(draw)}
      <line class="floor" x1=${at} x2=${at} y1="14" y2="60" />
      <text class="floor" x=${at} y="10"
        text-anchor=${share(floor) > 50 ? "end" : "start"}>${label} ${grouped(floor)}</text>
      <text y="73">${grouped(first)}</text>
      <text x="100%" y="73" text-anchor="end">${grouped(last)}</text>
    </svg>
  `;
}

function Drawn({ page, floors }) {
  return useMemo(() => {
    const parts = page.parts.filter((part) => part.records);
    if (!parts.length) return html`<${Empty} title="No part holds records." />`;
    const strip = (floor, shard) => {
      const own = parts.filter((part) => part.shard === shard);
      return (
        own.length > 0 &&
        html`<${Strip} parts=${own} floor=${floor} label=${floors.length > 1 ? `shard ${shard}: floor` : "floor"} />`
      );
    };
    const largest = parts.toSorted((a, b) => b.bytes - a.bytes).slice(0, LARGEST);
    return html`
      ${floors.map(strip)} ${page.next &&
        html`<p class="note">Only the first ${counted(page.parts.length, "part")} are drawn.</p>`}
      <details><summary>The largest parts</summary>
        <${Table} caption="The largest parts" columns=${PARTS} rows=${largest} keyOf=${(part) => part.name} /></details>
    `;
  }, [page, String(floors)]);
}

export function Parts({ floor, hot }) {
  const live = useGet("parts", {}, { every: 5000 });
  const reasons = Object.entries(hot.bytes_by_reason).filter(([, size]) => size);
  return html`
    <${Card} id="parts" title="Parts" note="along the sequence, by why they are kept">
      <p class="legend">${reasons.map(([reason, size]) =>
        html`<span data-reason=${reason}>${words(reason)} <strong>${bytes(size)}</strong></span>`)}</p>
      <${Loaded} live=${live} what="the parts">${(page) => html`<${Drawn} page=${page} floors=${floor.shards} />`}<//>
      ${floor.blocked_by && html`<p>The floor waits for <${IdLink} id=${floor.blocked_by} />.</p>`}
    <//>
  `;
}

export function Part({ id }) {
  useTitle(id);
  const live = useGet(pathOf("why", id));
  const content = (part) => {
    if (!part.held_by) return html`<${Empty} title="This is not a part, but an execution."><${IdLink} id=${id} /><//>`;
    const fields = [
      ["Kept as", html`<${Reason} ...${part} />`, part.detail && sentence(part.detail)],
      ["Released by", html`<${Prose} text=${part.released_by} />`],
      [
        "Holds",
        `${counted(part.records, "record")} of ${counted(part.executions, "execution")}, in ${bytes(part.bytes)}`,
      ],
      ["Sequences", `${grouped(part.min_sequence)} to ${grouped(part.max_sequence)}, in shard ${part.shard}`],
      ["Created", html`<${Time} at=${part.created_at} />`],
      ["Stored", part.evicted_to ? `Evicted to ${part.evicted_to}` : "On the hot volume"],
      ["Replicas", part.replicas.join(", ") || "None"],
    ];
    return html`
      <div id="part" class="card"><${Fields} of=${fields} /></div>
      ${part.held_by.length > 0 && html`<${Card} id="holders" title="Kept for" note="up to ten">
        <${Table} caption="Executions" columns=${HOLDERS} rows=${part.held_by} /><//>`}
    `;
  };
  return html`
    <nav class="crumbs" aria-label="Path"><a href=${href("health")}>Health</a></nav>
    <div class="title"><h1>Part <${Id} id=${id} /></h1></div>
    <${Loaded} live=${live} what="this part">${content}<//>
  `;
}
