// The parts of each shard, as a strip along the sequence axis.

import { byId, changed, html, svg, withCode } from "./dom.js";
import { bytes, counted, digits, grouped } from "./numbers.js";

const SEQUENCES_A_MESSAGE = 1024n;
const big = (value) => BigInt(digits(value));
const words = (reason) => reason.replaceAll("_", " ");

export function showParts({ parts, next }, { floor, hot }) {
  const state = [parts, floor.shards, floor.blocked_by, hot.bytes_by_reason];
  if (!changed(byId("strips"), state)) return;
  const filled = parts.filter((part) => part.records);
  byId("strips").replaceChildren(
    ...floor.shards.map((sequence, shard) =>
      strip(
        filled.filter((part) => part.shard === shard),
        big(sequence),
        floor.shards.length > 1 ? `shard ${shard}: floor` : "floor",
      ),
    ),
  );
  byId("legend").replaceChildren(
    ...Object.entries(hot.bytes_by_reason)
      .filter(([reason, size]) => size || filled.some((part) => part.reason === reason))
      .map(([reason, size]) =>
        html("li", { "data-reason": reason }, `${words(reason)} `, html("span", { class: "quiet" }, bytes(size))),
      ),
  );
  byId("part").textContent = [
    filled.length ? "Point at a part to see what would release it." : "No part holds records.",
    floor.blocked_by ? `The floor waits for ${floor.blocked_by}.` : "",
    next ? `Only the first ${counted(parts.length, "part")} are drawn.` : "",
  ].join(" ");
}

function strip(parts, floor, label) {
  const start = (part) => big(part.min_sequence);
  // A message takes its whole span of sequences, however few events it holds.
  const end = (part) => (big(part.max_sequence) / SEQUENCES_A_MESSAGE + 1n) * SEQUENCES_A_MESSAGE;
  const first = parts.map(start).reduce((a, b) => (b < a ? b : a), floor || (parts.length ? start(parts[0]) : 0n));
  const last = parts.map(end).reduce((a, b) => (b > a ? b : a), floor);
  const share = (sequence) => (sequence < first ? 0 : (100 * Number(sequence - first)) / Number(last - first || 1n));
  const width = (part) => share(end(part)) - share(start(part));
  const at = `${share(floor)}%`;
  const anchor = share(floor) > 50 ? "end" : "start";
  const drawn = svg(
    "svg",
    { height: 94, role: "group", "aria-label": "Parts by sequence" },
    svg("rect", { class: "track", y: 22, width: "100%", height: 52, rx: 4 }),
  );
  // A compacted part can span others, so the widest lie at the back.
  for (const part of parts.toSorted((a, b) => width(b) - width(a))) {
    const tell = () => byId("part").replaceChildren(...withCode(describe(part)));
    drawn.append(
      svg("rect", {
        class: part.local ? "part" : "part evicted",
        "data-reason": part.reason,
        "aria-label": describe(part),
        x: `${share(start(part))}%`,
        y: 22,
        width: `${Math.max(width(part), 0.25)}%`,
        height: 52,
        rx: 3,
        ...(parts.length <= 100 && { tabindex: 0 }),
        pointerenter: tell,
        focus: tell,
      }),
    );
  }
  drawn.append(
    svg("line", { class: "floor", x1: at, x2: at, y1: 15, y2: 79 }),
    svg("text", { class: "floor", x: at, y: 10, "text-anchor": anchor }, `${label} ${grouped(floor)}`),
    svg("text", { y: 90 }, grouped(first)),
    svg("text", { x: "100%", y: 90, "text-anchor": "end" }, grouped(last)),
  );
  return drawn;
}

function describe(part) {
  const place = part.local ? "" : `, evicted to ${part.evicted_to}`;
  return (
    `\`${part.name}\`: ${bytes(part.bytes)}, ${counted(part.records, "record")}${place}. ` +
    `Reason: ${words(part.reason)}. Released by ${part.released_by}.`
  );
}
