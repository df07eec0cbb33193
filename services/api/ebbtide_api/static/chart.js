// Hot bytes over time, from the statuses that this page has seen.

import { byId, svg } from "./dom.js";
import { bytes, digits } from "./numbers.js";

const MAX_SAMPLES = 1800;
const [LEFT, TOP, BOTTOM] = [62, 8, 122];
const samples = [];
const clock = (time) => new Date(time).toISOString().slice(11, 19);

export function showHotBytes(size) {
  const now = Date.now();
  samples.push([now, Number(digits(size))]);
  samples.splice(0, samples.length - MAX_SAMPLES);
  const right = byId("chart").clientWidth;
  const since = samples[0][0];
  const most = Math.max(1024, ...samples.map(([, value]) => value));
  const step = 2 ** Math.floor(Math.log2(most) - 2);
  const top = (Math.floor(most / step) + 1) * step;
  const x = (time) => (now > since ? LEFT + ((right - LEFT) * (time - since)) / (now - since) : right);
  const y = (value) => BOTTOM - ((BOTTOM - TOP) * value) / top;
  const curve = `M${LEFT},${y(samples[0][1])}${samples.map(([time, value]) => `L${x(time)},${y(value)}`).join("")}`;
  byId("chart").replaceChildren(
    svg(
      "svg",
      { height: BOTTOM + 18, role: "img", "aria-label": `Hot bytes, now ${bytes(size)}` },
      ...[0, top / 2, top].flatMap((value) => [
        svg("line", { class: "grid", x1: LEFT, x2: right, y1: y(value), y2: y(value) }),
        svg("text", { x: LEFT - 6, y: y(value) + 4, "text-anchor": "end" }, bytes(value)),
      ]),
      svg("path", { class: "area", d: `${curve}V${BOTTOM}H${LEFT}Z` }),
      svg("path", { class: "curve", d: curve }),
      svg("text", { x: LEFT, y: BOTTOM + 16 }, clock(since)),
      svg("text", { x: right, y: BOTTOM + 16, "text-anchor": "end" }, `${clock(now)} UTC`),
    ),
  );
}
