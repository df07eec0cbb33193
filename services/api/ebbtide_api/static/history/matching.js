// Which events match what is typed.

import { bodyOf } from "./load.js";
import { hasPayloads, payloadsIn } from "./temporal.js";

/** The text in any letter case, with any spaces between its words or around a colon. */
export function patternOf(text) {
  const escaped = text.trim().replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
  return escaped ? new RegExp(escaped.replace(/\s*:\s*/g, '"?\\s*:\\s*"?').replace(/\s+/g, "\\s+"), "i") : null;
}

export function holds(event, pattern) {
  const body = bodyOf(event);
  if ([event.type, event.step, event.outcome, event.id, body].some((text) => text && pattern.test(text))) return true;
  // What the stored text spells otherwise: payloads in base64, and escapes such as \u00e9.
  event.decoded ??= hasPayloads(body)
    ? payloadsIn(body)
        .map((payload) => payload.text)
        .join("\n")
    : "";
  return pattern.test(event.decoded) || (body.includes("\\") && pattern.test(unescaped(body)));
}

const unescaped = (json) =>
  json.replace(/(?:\\u[\da-f]{4}|\\["\\/bfnrt]){1,1000}/gi, (escapes) => JSON.parse(`"${escapes}"`));
