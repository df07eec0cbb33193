// An execution's events: a list to filter and search, and the one that is chosen.

import { Json, MOST_INDENTED } from "../components/json.js";
import { Card, Fields } from "../components/layout.js";
import { Rows } from "../components/rows.js";
import { Empty, Loading, Notice } from "../components/states.js";
import { Copy, Id, Labels, Name, Status, Time } from "../components/text.js";
import { bodyOf } from "../history/load.js";
import { holds, patternOf } from "../history/matching.js";
import { payloadsIn } from "../history/temporal.js";
import { save } from "../lib/files.js";
import { bytes, counted, duration, grouped, instant } from "../lib/format.js";
import { amend, changed } from "../lib/router.js";
import { html, useEffect, useLayoutEffect, useMemo, useRef, useState } from "../lib/ui.js";

const [MOST_TYPES, TYPING_MS, PAGE] = [200, 200, 10];

export function EventLink({ sequence, children }) {
  const show = () => {
    document.getElementById("events").scrollIntoView();
    requestAnimationFrame(() => document.querySelector("#events [role=listbox]")?.focus({ preventScroll: true }));
  };
  return html`<a href=${changed({ event: sequence, type: null, find: null, only: null })} onClick=${show}>${children}</a>`;
}

export function Events({ history, summary, params }) {
  const { events, loaded } = history;
  const [type, find, only, order, sequence] = ["type", "find", "only", "order", "event"].map(
    (name) => params.get(name) ?? "",
  );
  const pattern = useMemo(() => patternOf(find), [find]);
  // While events arrive, only the new ones are tried.
  const matches = useMemo(() => ({ events: [], tried: 0 }), [history, type, pattern, only]);
  for (; matches.tried < events.length; matches.tried++) {
    const event = events[matches.tried];
    if ((!type || event.type === type) && (!only || event.failing) && (!pattern || holds(event, pattern)))
      matches.events.push(event);
  }
  const count = matches.events.length;
  const turned = (index) => (order === "desc" ? count - 1 - index : index);
  const at = (index) => matches.events[turned(index)];
  const found = useMemo(
    () => (sequence ? matches.events.findIndex((event) => event.sequence === sequence) : -1),
    [matches, count, sequence],
  );
  const index = found < 0 ? 0 : turned(found);
  const chosen = at(index);
  const [asked, ask] = useState();
  const reveal = useMemo(() => ({ index }), [matches, sequence, found < 0, order, asked]);
  const choose = (to) => {
    amend({ event: at(Math.max(0, Math.min(to, count - 1))).sequence });
    ask({});
  };
  // A link to one event opens on it, once all above it has its height.
  const [linked] = useState(Boolean(sequence));
  useEffect(() => void (linked && loaded && document.getElementById("events").scrollIntoView()), [loaded]);

  const press = (event) => {
    const to = {
      ArrowDown: index + 1,
      ArrowUp: index - 1,
      PageDown: index + PAGE,
      PageUp: index - PAGE,
      Home: 0,
      End: count,
    }[event.key];
    if (to === undefined) return;
    event.preventDefault();
    choose(to);
  };
  const start = instant(summary.started_at);
  const row = (place) => {
    const event = at(place);
    return html`
      <div
        key=${event.number}
        id=${`event-${event.number}`}
        class="event"
        role="option"
        aria-selected=${event === chosen}
        aria-setsize=${count}
        aria-posinset=${place + 1}
        data-tone=${event.outcome ?? (event.failing ? "failed" : undefined)}
        onClick=${() => choose(place)}
      >
        <span class="note place">${grouped(event.number)}</span>
        <span class="what"><bdi class="type">${event.type.slice(0, 200)}</bdi> <bdi class="note">${event.step?.slice(0, 200)}</bdi></span>
        <span class="note">+${duration((event.at - start) / 1000)}</span>
        <${Time} at=${event.time} precise />
      </div>
    `;
  };
  const download = () => save(new Blob(matches.events.flatMap((event) => [event.line, "\n"])), "events.jsonl");
  const filtered = type || pattern || only;
  const note = html`
    <span id="event-count" role=${loaded ? "status" : undefined}>
      ${filtered && `${grouped(count)} of `}${counted(events.length, "event")}${!loaded && !history.error && " so far…"}
    </span>
  `;
  const tools = html`
    <button id="to-start" class="small" disabled=${!count} onClick=${() => choose(0)}>Jump to start</button>
    <button id="to-end" class="small" disabled=${!count} onClick=${() => choose(count)}>Jump to end</button>
    <button id="download-events" class="small" disabled=${!count || !loaded} onClick=${download}>Download</button>
  `;
  return html`
    <${Card} id="events" title="Events" note=${note} tools=${tools}>
      <${Choices} history=${history} type=${type} find=${find} only=${only} order=${order} />
      <${Stretch} history=${history} after=${params.get("after")} />
      ${
        count
          ? html`
            <div class="split">
              <${Rows}
                class="events"
                role="listbox"
                aria-label="Events"
                aria-activedescendant=${`event-${chosen.number}`}
                count=${count}
                row=${row}
                reveal=${reveal}
                follow=${order !== "desc"}
                onKeyDown=${press}
              />
              <${Chosen} event=${chosen} pattern=${pattern} />
            </div>
          `
          : loaded || history.error
            ? html`<${Empty} title=${filtered ? "No event matches." : "No events to show."} />`
            : html`<${Loading} what="its events" />`
      }
    <//>
  `;
}

function Choices({ history, type, find, only, order }) {
  const [input, timer] = [useRef(null), useRef(null)];
  useLayoutEffect(() => void (input.current.value = find), [find]);
  useEffect(() => () => clearTimeout(timer.current), []);
  const typed = () => {
    clearTimeout(timer.current);
    timer.current = setTimeout(() => amend({ find: input.current.value, event: null }), TYPING_MS);
  };
  const options = useMemo(() => {
    const common = [...history.types]
      .sort((a, b) => b[1] - a[1])
      .slice(0, MOST_TYPES)
      .map(([name]) => name);
    const names = [...new Set([...common, type])].filter(Boolean).sort();
    return names.map(
      (name) =>
        html`<option key=${name} value=${name}>${name.slice(0, 80)} (${grouped(history.types.get(name) ?? 0)})</option>`,
    );
  }, [history, history.events.length, type]);
  const toggle = (name, value, now, text) => html`
    <button id=${name} class="toggle" aria-pressed=${now === value}
      onClick=${() => amend({ [name]: now === value ? null : value, event: null })}>
      ${text}
    </button>
  `;
  return html`
    <div class="bar wrapping">
      <input ref=${input} name="find" type="search" aria-label="Search the events"
        placeholder="Search types and bodies" spellcheck=${false} onInput=${typed} />
      <select name="type" aria-label="Type of event" value=${type}
        onChange=${(event) => amend({ type: event.target.value, event: null })}>
        <option value="">All types</option>
        ${options}
      </select>
      ${toggle("only", "failures", only, "Only failures")} ${toggle("order", "desc", order, "Newest first")}
    </div>
  `;
}

function Stretch({ history, after }) {
  if (!history.full && !after) return null;
  return html`
    <${Notice} tone="warn">
      <p><strong>This is one stretch of a longer history.</strong> The numbers, the search and the timeline are of this stretch alone.</p>
      ${after && html`<a class="button small" href=${changed({ after: null, event: null })}>First stretch</a>`}
      ${history.full &&
        html`<a class="button small" href=${changed({ after: history.after, event: null })}>Next stretch</a>`}
    <//>
  `;
}

function Chosen({ event, pattern }) {
  const [indent, setIndent] = useState(true);
  const { body, size, payloads, fields } = useMemo(() => {
    const body = bodyOf(event);
    const head = JSON.parse(body ? `${event.line.slice(0, event.bodyAt)}0}` : event.line);
    const fields = [
      ["Time", html`<${Time} at=${event.time} precise />`],
      ["Received", html`<${Time} at=${head.received_at} precise />`],
      event.id && ["Event id", html`<${Id} id=${event.id.slice(0, 1000)} />`],
      ["Sequence", event.sequence],
      head.labels && ["Labels", html`<div class="labels"><${Labels} pairs=${Object.entries(head.labels)} /></div>`],
    ];
    return { body, size: new Blob([body]).size, payloads: payloadsIn(body), fields };
  }, [event]);
  const small = body.length <= MOST_INDENTED;
  return html`
    <div id="event">
      <div class="card-head">
        <h3><${Name} name=${event.type.slice(0, 1000)} /></h3>
        ${event.outcome && html`<${Status} status=${event.outcome} />`}
        <div class="tools"><${Copy} text=${event.line} label="Copy record" /></div>
      </div>
      <${Fields} of=${fields} />
      <div id="body">
        <div class="card-head">
          <h4>Body</h4>
          <span class="note">${body ? `${bytes(size)}${small ? "" : ", too large to indent"}` : "none"}</span>
          ${
            body &&
            html`<div class="tools">
            ${small && html`<button class="toggle" aria-pressed=${indent}
              onClick=${() => setIndent(!indent)}>Indent</button>`}
            <${Copy} text=${body} label="Copy body" />
          </div>`
          }
        </div>
        ${body && html`<${Json} key=${event.sequence} text=${body} label="Body" indent=${indent} pattern=${pattern} />`}
      </div>
      ${payloads.map(
        ({ name, text }, place) => html`
          <div class="payload">
            <div class="card-head"><h4>${name}</h4><span class="note">decoded from base64</span></div>
            <${Json} text=${text} label=${`Payload ${place + 1}`} pattern=${pattern} />
          </div>
        `,
      )}
    </div>
  `;
}
