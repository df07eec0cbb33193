// What a legal hold is on.

import { href } from "../lib/router.js";
import { html } from "../lib/ui.js";
import { IdLink, Name, Time } from "./text.js";

function Target({ on, target, workflow, from, to }) {
  if (on === "execution") return html`<${IdLink} id=${target} />`;
  const filters = on === "label" ? { label: target, workflow_like: workflow } : { workflow_like: target };
  return html`<a href=${href("executions", "", { ...filters, from, to })}><${Name} name=${target} /></a>`;
}

export const HoldScope = ({ hold }) => html`
  ${hold.on} <${Target} ...${hold} />
  ${hold.workflow && html` in workflow <${Name} name=${hold.workflow} />`}
  ${(hold.from || hold.to) && ", started"}
  ${hold.from && html` from <${Time} at=${hold.from} />`}
  ${hold.to && html` to <${Time} at=${hold.to} />`}
  ${hold.descendants && ", with descendants"}
`;
