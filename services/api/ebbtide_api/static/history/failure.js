// Why an execution failed. Events have no field for that, so it is looked for where engines put it.

import { readable } from "./pickle.js";

const FAILING = /(fail(ed|ure)?|error(ed)?|exception|timed?[._ ]?out|crash(ed)?)$/i;
const ERROR_FIELD = /^(failure|error|err|exception|error_?message|error_?details?|last_?error|failure_?reason)$/i;
const TEXT_FIELD = /^(message|msg|reason|cause|detail|details|description)$/i;
const TRACE_FIELD = /^(stack_?trace|stack|traceback)$/i;
const [MOST_EVENTS, MOST_FIELDS, MOST_CAUSES, MOST_CHARACTERS] = [20, 5000, 8, 20_000];

const isText = (value) => typeof value === "string" && value.trim() !== "";
const isObject = (value) => typeof value === "object" && value !== null;
const cut = (text) => (text.length > MOST_CHARACTERS ? `${text.slice(0, MOST_CHARACTERS)}…` : text);

export function isFailing({ event_type: type, outcome, body }) {
  if (outcome) return outcome === "failed";
  const states = [type, body?.state, body?.status, body?.type, body?.dagster_event_type];
  return (
    states.some((each) => isText(each) && FAILING.test(each)) || isText(body?.error) || isText(body?.error?.message)
  );
}

/** Returns `{event, messages, trace}`, with the outermost message first; or nothing if no event says. */
export function findFailure({ ending, events }, status) {
  const earlier =
    status === "failed"
      ? events
          .filter((event) => event.failing)
          .slice(-MOST_EVENTS)
          .reverse()
      : [];
  for (const event of ending ? [ending, ...earlier] : earlier) {
    const found = explain(JSON.parse(event.line).body);
    if (found) return { event, ...found };
    // An earlier failure was survived, so it is not the reason.
    if (event.type === "WorkflowExecutionTimedOut") return { event, messages: ["The workflow timed out."] };
  }
  return undefined;
}

function explain(body) {
  if (isText(body)) return { messages: [cut(body)] };
  const fields = fieldsOf(body);
  for (const [, value] of fields.filter(([name]) => ERROR_FIELD.test(name))) {
    const found = isText(value) ? { messages: [readable(cut(value))], trace: traceIn(fields) } : withCauses(value);
    if (found.messages.length) return found;
  }
  const text = fields.find(([name, value]) => TEXT_FIELD.test(name) && isText(value));
  return text && { messages: [cut(text[1])], trace: traceIn(fields) };
}

function withCauses(failure) {
  const found = { messages: [] };
  for (let depth = 0; isObject(failure) && depth < MOST_CAUSES; depth++, failure = failure.cause) {
    const fields = Object.entries(failure);
    const texts = fields.filter(([name, value]) => (TEXT_FIELD.test(name) || ERROR_FIELD.test(name)) && isText(value));
    const text = texts.find(([name]) => name === "message") ?? texts[0];
    if (text) found.messages.push(cut(text[1]));
    found.trace = traceIn(fields) ?? found.trace;
  }
  return found;
}

function traceIn(fields) {
  const traces = fields
    .filter(([name]) => TRACE_FIELD.test(name))
    .map(([, value]) => [value].flat().filter(isText).join("\n"));
  return traces.map(cut).find(isText);
}

/** Every field, the shallowest first. A table's row may hold JSON as text. */
function fieldsOf(body) {
  const fields = [["", body]];
  for (const field of fields) {
    if (typeof field[1] === "string" && field[1].startsWith("{")) field[1] = parsed(field[1]);
    if (isObject(field[1])) fields.push(...Object.entries(field[1]).slice(0, Math.max(MOST_FIELDS - fields.length, 0)));
  }
  return fields;
}

function parsed(text) {
  try {
    return JSON.parse(text);
  } catch {
    return text;
  }
}
