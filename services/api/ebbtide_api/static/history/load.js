// An execution's events, read as a stream. Each keeps its stored line, from which its body is cut unparsed.

import { linesOf, pathOf, request } from "../lib/api.js";
import { instant } from "../lib/format.js";
import { stateOf, useFreshness } from "../lib/live.js";
import { useLayoutEffect, useMemo, useState } from "../lib/ui.js";
import { isFailing } from "./failure.js";
import { Steps } from "./steps.js";

// Beyond these, a tab runs short of memory, or a list is taller than a browser draws.
const [MOST_EVENTS, MOST_CHARACTERS] = [400_000, 256 * 1024 * 1024];
const [WORK_MS, DRAW_MS] = [12, 250];

class History {
  events = [];
  types = new Map();
  steps = new Steps();
  characters = 0;
  ending = null;
  loaded = false;
  error = null;

  constructor(after) {
    this.after = after;
  }

  get full() {
    return this.events.length >= MOST_EVENTS || this.characters >= MOST_CHARACTERS;
  }

  add(line) {
    const record = JSON.parse(line);
    const time = record.time ?? record.received_at;
    const event = {
      line,
      time,
      at: instant(time),
      number: this.events.length + 1,
      sequence: /^\{"global_sequence":(\d+)/.exec(line)[1],
      type: record.event_type,
      id: record.event_id,
      outcome: record.outcome,
      bodyAt: bodyAt(line, record),
      failing: isFailing(record),
    };
    event.step = this.steps.add(record, event);
    if (event.outcome && !(this.ending?.at > event.at)) this.ending = event;
    this.events.push(event);
    this.types.set(event.type, (this.types.get(event.type) ?? 0) + 1);
    this.characters += line.length;
    this.after = event.sequence;
  }
}

/** The body is a record's last field. Before it, only a label can have its name. */
function bodyAt(line, record) {
  if (!("body" in record)) return line.length;
  const name = /[,{]"body":/g;
  if (record.labels?.body !== undefined) name.test(line);
  name.test(line);
  return name.lastIndex;
}

export const bodyOf = (event) => event.line.slice(event.bodyAt, -1);

/** Lets the page draw. Unlike a timer, this is not slowed in a hidden tab. */
const breathe = () =>
  new Promise((resolve) => {
    const { port1, port2 } = new MessageChannel();
    port1.onmessage = () => resolve(port1.close());
    port2.postMessage(null);
  });

async function extend(history, id, signal, draw) {
  const params = { after: history.after, accept_incomplete: true };
  const response = await request(pathOf("executions", id, "/events"), params, signal, "application/x-ndjson");
  let [breathed, drawn] = [performance.now(), 0];
  for await (const lines of linesOf(response)) {
    for (const line of lines) {
      if (signal.aborted || history.full) return;
      history.add(line);
      if (performance.now() - breathed < WORK_MS) continue;
      if (breathed - drawn > DRAW_MS) draw((drawn = breathed));
      await breathe();
      breathed = performance.now();
    }
  }
}

/** The events after a sequence. More are read whenever the live summary tells of them. */
export function useHistory({ data: summary, at }, after) {
  const id = summary.execution_id;
  // Another start may be another history, begun after the first expired.
  const history = useMemo(() => new History(after), [id, after, summary.started_at]);
  const [, draw] = useState();
  const [retried, retry] = useState();
  useLayoutEffect(() => void ((history.error || (history.loaded && summary.event_count === null)) && retry(at)), [at]);
  useLayoutEffect(() => {
    if (history.full) return;
    const stop = new AbortController();
    const end = (state) => stop.signal.aborted || draw({ ...Object.assign(history, state) });
    extend(history, id, stop.signal, draw).then(
      () => end({ loaded: true, error: null }),
      (error) => end({ error }),
    );
    return () => stop.abort();
  }, [history, summary.event_count, summary.status, retried]);
  useFreshness(history.error ? stateOf(history.error) : history.loaded ? "live" : "loading");
  return history;
}
