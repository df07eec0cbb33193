// DBOS stores an exception as a pickle, in base64. Nothing is unpickled: its texts are only picked out.

const PICKLE = /^gA[SW]V(?:[a-zA-Z\d+/]{4})+(?:[a-zA-Z\d+/]{2}==|[a-zA-Z\d+/]{3}=)?$/;
const HEAD_BYTES = 11;
const LENGTH_BYTES = { 0x8c: 1, 0x58: 4 }; // For each opcode that begins a text.
const MEMOIZE = 0x94; // It follows each text.

/** An exception's texts are its module, its class and its arguments. Any other text is returned as it is. */
export function readable(text) {
  if (!PICKLE.test(text)) return text;
  const pickle = Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
  const texts = [];
  for (let at = HEAD_BYTES; at < pickle.length - 4; at++) {
    const lengthBytes = LENGTH_BYTES[pickle[at]];
    if (!lengthBytes) continue;
    const from = at + 1 + lengthBytes;
    const to = from + pickle.subarray(at + 1, from).reduceRight((length, byte) => length * 256 + byte, 0);
    if (pickle[to] !== MEMOIZE) continue;
    texts.push(new TextDecoder().decode(pickle.subarray(from, to)));
    at = to;
  }
  return texts.length > 1 ? [texts[1], texts.slice(2).join(", ")].filter(Boolean).join(": ") : text;
}
