// Building the page. Children are appended as nodes or text, and nothing is ever parsed as markup.

export const byId = (id) => document.getElementById(id);

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else node.setAttribute(name, value);
  }
  node.append(...children.filter((child) => child || child === 0));
  return node;
}

export const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const badge = (value) => html("span", { class: "badge", "data-value": value }, value);

export const withCode = (text) => text.split("`").map((piece, n) => (n % 2 ? html("code", {}, piece) : piece));

const shown = new WeakMap();

// Drawing the same again would drop the reader's selection and focus.
export function changed(node, data) {
  const key = JSON.stringify(data);
  const differs = shown.get(node) !== key;
  shown.set(node, key);
  return differs;
}
