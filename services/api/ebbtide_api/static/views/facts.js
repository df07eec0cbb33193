// The lifecycle's facts, as they happen. EventSource can't send a token, so the stream is read with fetch.

import { Card } from "../components/layout.js";
import { Empty, Loaded } from "../components/states.js";
import { IdLink, Time } from "../components/text.js";
import { linesOf, noAnswer, request } from "../lib/api.js";
import { counted, grouped } from "../lib/format.js";
import { isRefusal, rest, stateOf, useFreshness } from "../lib/live.js";
import { href } from "../lib/router.js";
import { html, useEffect, useState, useTitle } from "../lib/ui.js";

const [SHOWN, IDS_SHOWN] = [200, 5];
const RETRY_MS = 2000;
const SILENCE_MS = 20_000; // The api sends a comment every 15 seconds.

async function* messagesOf(response) {
  let message = {};
  for await (const lines of linesOf(response)) {
    const whole = [];
    for (const line of lines) {
      const [, name, value] = line.match(/^(\w+): (.*)$/s) ?? [];
      if (name) message[name] = (message[name] ?? "") + value;
      else if (!line) message = (whole.push(message), {});
    }
    yield whole;
  }
}

/** Keeps what is drawn of a fact, and no more: one can take a megabyte. */
function entryOf({ id, event, time, data }) {
  let fact = {};
  try {
    fact = JSON.parse(data) ?? {};
  } catch {
    // Anyone with NATS permission can publish here, and one odd message must not end the feed.
  }
  if (event === "gap" && !id)
    return {
      key: `gap ${fact.after}`,
      gap: `Facts ${grouped(fact.after + 1)} to ${grouped(fact.first - 1)} are no longer kept.`,
    };
  const texts = (values) => [values].flat(2).filter((each) => typeof each === "string" && each);
  const part = fact.part ?? fact.output;
  const ids = texts([
    fact.execution_id,
    fact.execution_ids,
    Array.isArray(part?.executions) ? part.executions.map((each) => each?.execution_id) : [],
  ]);
  const parts = texts([part?.name ?? part, fact.parts]);
  const reach = fact.sequence ?? fact.through;
  const gist = texts([
    fact.error,
    fact.reason,
    fact.workflow_pattern,
    fact.label,
    fact.replica,
    reach > 0 && !ids.length && `to ${grouped(reach)}`,
  ]);
  return {
    key: id,
    id,
    event,
    time,
    ids: ids.slice(0, IDS_SHOWN),
    count: ids.length,
    parts: parts.slice(0, 1),
    partCount: parts.length,
    gist: gist.join(" · ").slice(0, 500),
  };
}

/** With `paged`, it stops once it has a page; otherwise the oldest make way. */
async function follow(after, paged, signal, show) {
  let entries = [];
  while (!signal.aborted) {
    const silence = new AbortController();
    let timer = setTimeout(() => silence.abort(), SILENCE_MS);
    try {
      const response = await request("lifecycle", { after, times: true }, AbortSignal.any([signal, silence.signal]));
      for await (const messages of messagesOf(response)) {
        clearTimeout(timer);
        timer = setTimeout(() => silence.abort(), SILENCE_MS);
        after = messages.findLast((message) => message.id)?.id ?? after;
        entries = [...entries, ...messages.filter((message) => message.data).map(entryOf)];
        if (paged && entries.length >= SHOWN) return show({ data: entries.slice(0, SHOWN), more: true });
        entries = entries.slice(-SHOWN);
        show({ data: entries });
      }
      noAnswer();
    } catch (error) {
      if (error.status === 409 && after > 0) {
        entries = [
          {
            key: "restored",
            gap: `The log has no fact ${grouped(after)}. It may have been restored, so these begin anew.`,
          },
        ];
        after = 0;
        continue;
      }
      show((old) => (isRefusal(error) ? { error } : { ...old, error, at: old.at ?? (old.data && Date.now()) }));
    } finally {
      clearTimeout(timer);
    }
    await rest(RETRY_MS, signal);
  }
}

function Fact({ gap, id, event, time, ids, count, parts, partCount, gist }) {
  if (gap) return html`<li class="gap"><strong>Gap.</strong> ${gap}</li>`;
  return html`
    <li class="fact">
      <span class="note">${grouped(id)}</span>
      <${Time} at=${time} />
      <strong>${event}</strong>
      <span class="about">
        ${ids.map((each) => html`<${IdLink} id=${each} />`)}
        ${count > ids.length && html`<span class="note">and ${grouped(count - ids.length)} more</span>`}
        ${parts.map((name) => html`<a class="note" href=${href("parts", name)}
          title=${name}>${partCount > 1 ? counted(partCount, "part") : "its part"}</a>`)}
        ${gist && html`<span class="note">${gist}</span>`}
      </span>
    </li>
  `;
}

function Feed({ from, paged }) {
  const [live, setLive] = useState({});
  useEffect(() => {
    const stop = new AbortController();
    follow(from, paged, stop.signal, (state) => stop.signal.aborted || setLive(state));
    return () => stop.abort();
  }, []);
  useFreshness(live.error ? stateOf(live.error) : live.data ? "live" : "loading");
  const content = (entries) => {
    const ids = entries.filter((entry) => entry.id).map((entry) => Number(entry.id));
    const link = (after, text) => html`<a class="button" href=${href("facts", "", { after })}>${text}</a>`;
    const earlier = ids[0] > 1 && !entries[0].gap && (from > 0 || entries.length === SHOWN);
    return html`
      ${entries.length ? html`<ol class="facts">${entries.toReversed().map((entry) =>
        html`<${Fact} ...${entry} />`)}</ol>` : html`<${Empty} title="No facts yet." />`}
      <nav class="pager" aria-label="Pages">
        ${paged && link(null, "Latest facts")} ${live.more && link(ids.at(-1), "Later facts")}
        ${earlier && link(Math.max(ids[0] - 1 - SHOWN, 0), "Earlier facts")}
      </nav>
    `;
  };
  return html`<${Loaded} live=${live} what="facts">${content}<//>`;
}

export function Facts({ params, status }) {
  useTitle("Facts");
  const after = params.get("after");
  const { position, lag_facts: lag } = status.data?.views ?? {};
  const feed = (from) => html`<${Feed} key=${after} from=${from} paged=${after !== null} />`;
  return html`
    <div class="title"><h1>Facts</h1><span class="note">What the services have done</span></div>
    <${Card} id="facts" title=${after === null ? "The latest" : `After fact ${after}`}
      note="The newest first. Numbers may skip; where facts are lost, a gap is marked.">
      ${after !== null || status.data ? feed(after ?? Math.max(position + lag - SHOWN, 0))
        : html`<${Loaded} live=${status} what="facts" />`}
    <//>
  `;
}
