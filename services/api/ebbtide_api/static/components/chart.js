// Figures over time, as stacked bars or as lines. The pointer or the arrow keys choose a point to read.

import { go } from "../lib/router.js";
import { html, useRef, useSize, useState } from "../lib/ui.js";

const [HEIGHT, LEFT, RIGHT, TOP, BOTTOM] = [190, 64, 8, 10, 166];
const LABEL_WIDTH = 130;

/** The least of 1, 2, 5, 10, 20… that is no less than the value. */
export function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return [1, 2, 5, 10].map((each) => each * power).find((each) => each >= value);
}

/** A point has a `label` and an `href`. A series has a `name`, a `tone`, and `of`, which gives a point's value or null. */
export function Chart({ title, points, series, bars, format, step = roundUp, summary }) {
  const box = useRef(null);
  const width = Math.max(useSize(box).width, 200);
  const [chosen, choose] = useState(null);
  const values = points.map((point) => series.map(({ of }) => of(point)));
  const sum = (some) => some.reduce((total, value) => total + value, 0);
  const most = Math.max(0, ...values.map((some) => (bars ? sum(some) : Math.max(...some)))) || 1;
  const tick = step(most / 4);
  const ticks = Array.from({ length: Math.ceil(most / tick) + 1 }, (_, at) => at * tick);
  const slot = (width - LEFT - RIGHT) / points.length;
  const x = (at) => LEFT + (at + 0.5) * slot;
  const y = (value) => BOTTOM - ((BOTTOM - TOP) * value) / ticks.at(-1);
  const thick = Math.max(Math.min(slot * 0.72, 40), 1);
  const apart = Math.ceil(LABEL_WIDTH / slot);
  const point = points[chosen];

  const stack = (_, n) => {
    const bar = (some, at) =>
      `M${x(at) - thick / 2},${y(sum(some.slice(0, n)))}h${thick}V${y(sum(some.slice(0, n + 1)))}h${-thick}Z`;
    return html`<path class="bars" data-tone=${series[n].tone}
      d=${values.map((some, at) => (some[n] ? bar(some, at) : "")).join("")} />`;
  };
  const line = ({ tone }, n) => {
    const spots = values.map((some, at) => (some[n] === null ? null : `${x(at)},${y(some[n])}`));
    const path = spots.map((spot, at) => (spot ? `${spots[at - 1] ? "L" : "M"}${spot}` : "")).join("");
    const dots = spots.filter((spot, at) => spot && (slot > 12 || !(spots[at - 1] || spots[at + 1])));
    return html`
      <path class="line" data-tone=${tone} d=${path} />
      <path class="line dots" data-tone=${tone} d=${dots.map((spot) => `M${spot}h0`).join("")} />
    `;
  };
  const clamp = (at) => Math.max(0, Math.min(at, points.length - 1));
  const under = (event) => clamp(Math.floor((event.clientX - box.current.getBoundingClientRect().left - LEFT) / slot));
  const press = (event) => {
    const at = chosen ?? points.length;
    const next = { ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: Infinity }[event.key];
    if (event.key === "Enter" && point) go(point.href);
    if (next === undefined) return;
    event.preventDefault();
    choose(clamp(next));
  };
  return html`
    <figure class="card chart">
      <figcaption>
        <h2>${title}</h2>
        <p class="legend" aria-live="polite">
          <span class="note">${point?.label ?? "In all"}</span>
          ${series.map(({ name, tone, of }) =>
            html`<span data-tone=${tone}>${name} <strong>${format(of(point ?? summary))}</strong></span>`)}
        </p>
      </figcaption>
      <div ref=${box}>
        <svg
          height=${HEIGHT}
          role="img"
          tabindex="0"
          aria-label=${`${title}, from ${points[0].label} to ${points.at(-1).label}. The arrow keys read each period, and Enter lists its executions.`}
          onPointerMove=${(event) => choose(under(event))}
          onPointerLeave=${(event) => event.pointerType === "mouse" && choose(null)}
          onBlur=${() => choose(null)}
          onClick=${(event) => (event.pointerType === "touch" ? choose(under(event)) : go(points[under(event)].href))}
          onKeyDown=${press}
        >
          ${point && html`<rect class="chosen" x=${x(chosen) - slot / 2} y=${TOP} width=${Math.max(slot, 1)}
            height=${BOTTOM - TOP} />`}
          ${ticks.map(
            (value) => html`
              <line x1=${LEFT} x2=${width - RIGHT} y1=${y(value)} y2=${y(value)} />
              <text x=${LEFT - 8} y=${y(value) + 4} text-anchor="end">${format(value)}</text>
            `,
          )}
          ${points.map(({ tick }, at) => at % apart === 0 && (at === 0 || x(at) < width - 45) &&
            html`<text x=${x(at)} y=${HEIGHT - 6} text-anchor="middle">${tick}</text>`)}
          ${series.map(bars ? stack : line)}
        </svg>
      </div>
    </figure>
  `;
}
