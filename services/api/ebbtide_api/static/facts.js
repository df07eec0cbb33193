// The live facts. EventSource can't send a token, so the stream is read with fetch.

import { pause, request } from "./api.js";
import { byId, html } from "./dom.js";
import { counted, digits, grouped, parse } from "./numbers.js";
import { executionLink } from "./timeline.js";

const SHOWN = 100n;
const RETRY_MS = 2000;

export async function followFacts(views) {
  const last = BigInt(digits(views.position)) + BigInt(digits(views.lag_facts));
  let after = String(last > SHOWN ? last - SHOWN : 0n);
  for (;;) {
    try {
      const response = await request("lifecycle", { after });
      byId("facts-state").textContent = "live";
      for await (const event of events(response.body)) {
        after = event.id ?? after;
        if (event.id && event.data) show(event);
      }
      byId("facts-state").textContent = "reconnecting";
    } catch (error) {
      if (error.status === 409) after = "0";
      byId("facts-state").textContent = error.message;
    }
    await pause(RETRY_MS);
  }
}

async function* events(body) {
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let piece; !(piece = await reader.read()).done; ) {
    const blocks = (rest + piece.value).split("\n\n");
    rest = blocks.pop();
    for (const block of blocks) {
      const event = {};
      for (const line of block.split("\n")) {
        const colon = line.indexOf(": ");
        const name = line.slice(0, colon);
        event[name] = (event[name] ?? "") + line.slice(colon + 2);
      }
      yield event;
    }
  }
}

function show({ id, event, data }) {
  const list = byId("facts");
  list.prepend(html("li", {}, html("code", { class: "quiet" }, id), html("strong", {}, event), subject(data)));
  if (list.children.length > SHOWN) list.lastChild.remove();
}

function subject(data) {
  try {
    const fact = parse(data);
    return fact.execution_id ? executionLink(fact.execution_id) : html("span", { class: "quiet" }, gist(fact));
  } catch {
    // Anyone with NATS permission can publish here, and one odd message must not end the feed.
    return "";
  }
}

function gist(fact) {
  if (fact.part?.name) return counted(fact.part.record_count, "record");
  if (fact.execution_ids) return counted(fact.execution_ids.length, "execution");
  if (fact.parts ?? fact.inputs) return counted((fact.parts ?? fact.inputs).length, "part");
  if (fact.sequence ?? fact.through) return `to ${grouped(fact.sequence ?? fact.through)}`;
  return fact.part ?? fact.reason ?? fact.key ?? "";
}
