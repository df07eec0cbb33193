// The steps of an execution, from its events. Engines mark steps in different ways, and some not at all.

import { instant } from "../lib/format.js";
import { attributesOf } from "./temporal.js";

const MOST_MARKS = 100;
const STEP_FIELDS = ["node_name", "step_key", "step_name", "step", "task_name", "task_id", "task", "activity"];
const STATES = [
  ["failed", /(fail(ed|ure)?|error|timed_?out|crashed)$/i],
  ["cancelled", /(cancell?ed|terminated|skipped|aborted)$/i],
  ["completed", /(completed?|succe(ss|eded)|finished|fired|done|exit|\bend(ed)?)$/i],
  ["running", /(start(ed)?|scheduled|issued|enter|begin|running)$/i],
];
const PHASE = /[._: -](start(ed)?|scheduled|begin|completed?|succe(ss|eded)|finished|done|end(ed)?|fail(ed|ure)?)$/i;

// For each of Temporal's events that begins a step: the step's kind, and its name.
const OPENERS = {
  ActivityTaskScheduled: (a) => ["activity", a.activityType?.name],
  StartChildWorkflowExecutionInitiated: (a) => ["child", a.workflowType?.name],
  TimerStarted: (a) => ["timer", `Timer ${a.startToFireTimeout ?? a.timerId}`],
  NexusOperationScheduled: (a) => ["nexus", a.operation],
  WorkflowExecutionUpdateAccepted: (a) => ["update", a.acceptedRequest?.input?.name],
};
const MARKS = {
  WorkflowExecutionStarted: () => ["", "Started"],
  WorkflowExecutionSignaled: (a) => ["signal", a.signalName],
  WorkflowExecutionCancelRequested: () => ["", "Cancel requested"],
  SignalExternalWorkflowExecutionInitiated: (a) => ["signal sent", a.signalName],
  MarkerRecorded: (a) => ["marker", a.markerName],
  WorkflowTaskFailed: () => ["", "Workflow task failed"],
  WorkflowTaskTimedOut: () => ["", "Workflow task timed out"],
};

// For each table of Airflow, Prefect and DBOS whose row is a whole step: its name, start, end and state.
const airflowTask = (r) => [
  r.map_index >= 0 ? `${r.task_id} [${r.map_index}]` : r.task_id,
  r.start_date,
  r.end_date,
  r.state,
];
const ROWS = {
  task_instance: airflowTask,
  task_instance_history: airflowTask,
  task_run: (r) => [r.name, r.start_time, r.end_time, r.state_type],
  operation_outputs: (r) => [
    r.function_name,
    r.started_at_epoch_ms,
    r.completed_at_epoch_ms,
    r.error ? "failed" : "done",
  ],
};

const stateOf = (word) => STATES.find(([, pattern]) => pattern.test(word))?.[0];
const own = (table, key) => (Object.hasOwn(table, key) ? table[key] : undefined);
const isName = (value) => typeof value === "string" && value !== "";
const timeOf = (value) => (typeof value === "string" && !/^\d+$/.test(value) ? instant(value) : Number(value ?? NaN));

/**
 * A step has a `name`, a `start`, an `end`, the times of its events, and maybe a `kind`, a `state` and a `child`.
 * One that is a `bound` stands for the execution's own start or end.
 */
export class Steps {
  #steps = new Map();
  #rows = new Map();
  #ofTables = false;

  /** Where events are the rows of an engine's tables, those that name no step would only be noise. */
  get all() {
    const all = [...(this.#rows.size ? this.#rows : this.#steps).values()];
    return this.#ofTables ? all.filter((step) => !step.byType) : all;
  }

  /** Returns what the event is about, such as its step's name, unless its type says that already. */
  add({ event_type: type, body }, event) {
    this.#ofTables ||= type === "ebbtide.finished";
    if (type.startsWith("ebbtide.")) return undefined;
    const attributes = attributesOf(body);
    if (attributes) return this.#ofTemporal(type, String(body.eventId), attributes, event);
    const row = body && own(ROWS, type)?.(body);
    if (row && isName(row[0])) return this.#ofRow(row, event);
    if (/^(playbook|workflow)[._]/.test(type) && body?.node_name) return undefined;
    const named = STEP_FIELDS.map((field) => body?.[field]).find(isName);
    const name = named ?? (type.replace(PHASE, "") || type);
    const step = this.#touch(`named ${name}`, { name, byType: !named }, event);
    const state = event.failing ? "failed" : name === type ? undefined : stateOf(body?.dagster_event_type ?? type);
    // Some engines close a step that failed with the same events as any other.
    if (state && !(step.state === "failed" && state === "completed" && /exit|done/.test(type))) step.state = state;
    if (event.failing) step.sequence = event.sequence;
    return [body?.dagster_event_type, named].filter(isName).join(" ") || undefined;
  }

  #ofTemporal(type, id, attributes, event) {
    const [kind, name] = (own(OPENERS, type) ?? own(MARKS, type))?.(attributes) ?? [];
    if (own(OPENERS, type))
      return this.#touch(id, { kind, name: isName(name) ? name : type, state: "running" }, event).name;
    if (own(MARKS, type) || event.outcome) {
      const label = isName(name) ? name : type.replace("WorkflowExecution", "");
      const bound = Boolean(event.outcome) || type === "WorkflowExecutionStarted";
      const state = event.outcome ?? (event.failing ? "failed" : undefined);
      this.#touch(`${type} ${label}`, { kind, name: label, state, bound }, event);
      return kind ? label : undefined;
    }
    const { scheduledEventId, initiatedEventId, acceptedEventId, startedEventId } = attributes;
    const key = String(scheduledEventId ?? initiatedEventId ?? acceptedEventId ?? startedEventId);
    if (!this.#steps.has(key)) return undefined;
    const step = this.#touch(key, {}, event);
    if (!type.includes("CancelRequest"))
      step.state = attributes.outcome?.failure ? "failed" : (stateOf(type) ?? step.state);
    if (step.state === "failed") step.sequence = event.sequence;
    if (step.kind === "child" && isName(attributes.workflowExecution?.runId))
      step.child = attributes.workflowExecution.runId;
    if (attributes.attempt > 1) step.attempt = Number(attributes.attempt);
    return step.name;
  }

  #ofRow([name, from, to, word], event) {
    const start = timeOf(from) || event.at;
    const step = { name, start, end: timeOf(to) || start, state: stateOf(word), marks: [], sequence: event.sequence };
    this.#rows.set(`${name} ${start}`, step);
    return name;
  }

  #touch(key, traits, { at, sequence }) {
    if (!this.#steps.has(key)) this.#steps.set(key, { ...traits, start: at, end: at, marks: [], count: 0, sequence });
    const step = this.#steps.get(key);
    [step.start, step.end] = [Math.min(step.start, at), Math.max(step.end, at)];
    if (step.count++ < MOST_MARKS) step.marks.push(at);
    return step;
  }
}
