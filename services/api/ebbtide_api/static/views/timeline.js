// An execution's steps, along its time.

import { Card } from "../components/layout.js";
import { Rows } from "../components/rows.js";
import { Empty, Loading } from "../components/states.js";
import { Name, Time } from "../components/text.js";
import { counted, duration, grouped, instant } from "../lib/format.js";
import { href } from "../lib/router.js";
import { html, useMemo } from "../lib/ui.js";
import { EventLink } from "./events.js";

/** In OpenLineage and others, a run's tasks are its children. */
function stepsOf(history, children = []) {
  const own = history.steps.all;
  const named = new Set(own.map((step) => step.child));
  const others = children
    .filter((run) => !named.has(run.execution_id))
    .map((run) => ({
      name: run.workflow ?? run.execution_id,
      kind: "child",
      child: run.execution_id,
      state: run.status,
      start: instant(run.started_at),
      end: instant(run.completed_at ?? run.started_at),
      marks: [],
    }));
  return [...own, ...others].sort((a, b) => a.start - b.start);
}

export function Timeline({ history, summary, offspring }) {
  const { steps, from, to } = useMemo(() => {
    const steps = stepsOf(history, offspring);
    const from = Math.min(instant(summary.started_at), steps[0]?.start ?? Infinity);
    const to = steps.reduce(
      (latest, step) => Math.max(latest, step.end),
      instant(summary.completed_at ?? summary.started_at),
    );
    return { steps, from, to };
  }, [history, history.events.length, offspring, summary.completed_at]);
  const share = (at) => `${(100 * (at - from)) / (to - from || 1)}%`;
  const seconds = (ms) => duration(ms / 1000);

  const row = (index) => {
    const step = steps[index];
    const open = step.state === "running";
    const state = open && summary.completed_at && step.sequence ? "unfinished" : step.state;
    const spans = step.state && (open || step.end > step.start);
    const name = html`<${Name} name=${step.name} />`;
    const remarks = [
      step.kind,
      step.attempt && `attempt ${step.attempt}`,
      !spans && step.count > 1 && `×${grouped(step.count)}`,
    ];
    return html`
      <div key=${index} class="step" role="listitem" aria-setsize=${steps.length} aria-posinset=${index + 1}
        data-tone=${state}>
        <span class="what" title=${step.name}>
          ${step.child ? html`<a href=${href("executions", step.child)}>${name}</a>`
            : html`<${EventLink} sequence=${step.sequence}>${name}<//>`}
          ${" "}<span class="note">${remarks.filter(Boolean).join(", ")}</span>
        </span>
        <span class="track" title=${`Began ${seconds(step.start - from)} after the start`}>
          ${spans && html`<i class=${open ? "span open" : "span"} style=${{ left: share(step.start), width: share(from + (open ? to : step.end) - step.start) }} />`}
          ${!spans && [...new Set([...step.marks, step.end])].map((at) =>
            html`<i class="mark" style=${{ left: share(at) }} />`)}
        </span>
        <span class="took">
          ${state && !step.bound && html`<span class=${state === "completed" ? "unread" : "word"}>${state} </span>`}
          ${spans ? !open && seconds(step.end - step.start)
            : html`<span class="note">at ${seconds(step.start - from)}</span>`}
        </span>
      </div>
    `;
  };
  const proper = steps.filter((step) => !step.bound);
  const failed = proper.filter((step) => step.state === "failed").length;
  const note =
    steps.length > 0 &&
    html`${counted(proper.length, "step")}${failed > 0 && `, ${grouped(failed)} failed`}, from <${Time} at=${from} />`;
  return html`
    <${Card} id="timeline" title="Timeline" note=${note}>
      ${
        steps.length
          ? html`
            <div class="step axis" aria-hidden="true">
              <span class="what" />
              <span class="track">${(to > from ? [0, 0.5, 1] : []).map((part) =>
                html`<span>${seconds((to - from) * part)}</span>`)}</span>
              <span class="took" />
            </div>
            <${Rows} class="steps" role="list" aria-label="Steps" count=${steps.length} row=${row} />
          `
          : history.loaded || history.error
            ? html`<${Empty} title="No steps to draw." />`
            : html`<${Loading} what="its steps" />`
      }
    <//>
  `;
}
