// The tiers' sizes, and what is wrong.

import { byId, changed, html, withCode } from "./dom.js";
import { bytes, counted, grouped } from "./numbers.js";

export function showTiers({ tail, hot, archive, prune, durability }) {
  const replicas = durability.replicas;
  const answering = replicas.filter((replica) => !replica.error).length;
  const tiers = [
    ["Tail", bytes(tail.bytes), counted(tail.unsealed_records, "unsealed event"), `limit ${bytes(tail.max_bytes)}`],
    ["Hot", bytes(hot.bytes), counted(hot.parts, "part"), `pruning is ${prune.enabled ? "on" : "off"}`],
    [
      "Replicas",
      replicas.length ? `${answering} of ${replicas.length} up` : "None",
      `${counted(durability.unreplicated_records, "record")} unreplicated`,
      `${durability.survives_node_loss ? "survives" : "would not survive"} a lost node`,
    ],
    [
      "Archive",
      bytes(archive.bytes),
      counted(archive.archived_executions, "execution"),
      archive.enabled ? `${grouped(archive.due_executions)} due` : archive.reason,
    ],
  ];
  if (!changed(byId("tiers"), tiers)) return;
  byId("tiers").replaceChildren(
    ...tiers.map(([name, size, count, note]) =>
      html(
        "div",
        { class: "card", id: `tier-${name.toLowerCase()}` },
        html("h2", {}, name),
        html("strong", {}, size),
        html("p", {}, count),
        html("p", { class: "quiet" }, note),
      ),
    ),
  );
}

export function showProblems({ problems, next_step: next }) {
  if (!changed(byId("problems"), [problems, next])) return;
  const items = problems.map(({ cause, remedy }) =>
    html("li", { class: "problem" }, html("strong", {}, cause), "Remedy: ", ...withCode(remedy)),
  );
  if (!items.length) items.push(html("li", { class: "good" }, html("strong", {}, "No problems.")));
  byId("problems").replaceChildren(...items);
  byId("advice").replaceChildren(...(next.advice ? withCode(`Next step: ${next.advice}`) : []));
}
