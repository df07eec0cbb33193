// The heading that holds, erasures and the audit trail share.

import { Tabs } from "../components/layout.js";
import { href } from "../lib/router.js";
import { html, useTitle } from "../lib/ui.js";

const TABS = { holds: "Holds", erasures: "Erasures", audit: "Audit trail" };

export function Governance({ tab }) {
  useTitle(TABS[tab]);
  const tabs = Object.entries(TABS).map(([name, text]) => [href(name), text, name === tab]);
  return html`<div class="title"><h1>Governance</h1><${Tabs} label="Governance" of=${tabs} /></div>`;
}
