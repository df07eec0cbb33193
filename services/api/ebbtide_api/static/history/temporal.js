// What is particular to Temporal's events.

const PLAIN_JSON = btoa("json/plain");
const MOST_PAYLOADS = 20;

/** The attributes of an event of Temporal's; nothing for any other. */
export function attributesOf(body) {
  if (!body?.eventId) return undefined;
  const name = Object.keys(body).find((key) => key.endsWith("EventAttributes") && body[key]);
  return name && body[name];
}

export const hasPayloads = (text) => text.includes(PLAIN_JSON);

/** Each readable payload's name and JSON text. Temporal stores them in base64. */
export function payloadsIn(text) {
  const found = [];
  const walk = (value, name) => {
    if (typeof value !== "object" || !value || found.length === MOST_PAYLOADS) return;
    if (value.metadata?.encoding === PLAIN_JSON && typeof value.data === "string") {
      const text = decode(value.data);
      if (text) found.push({ name, text });
      return;
    }
    for (const [key, inner] of Object.entries(value)) {
      walk(inner, Array.isArray(value) || key === "payloads" ? name : key);
    }
  };
  if (hasPayloads(text)) walk(JSON.parse(text), "payload");
  return found;
}

function decode(data) {
  try {
    const binary = atob(data);
    const bytes = new Uint8Array(binary.length).map((_, at) => binary.charCodeAt(at));
    return new TextDecoder("utf-8", { fatal: true }).decode(bytes);
  } catch {
    return null;
  }
}
