// The legal holds in force.

import { HoldScope } from "../components/hold.js";
import { Card, Pager, Table } from "../components/layout.js";
import { Empty, Loaded } from "../components/states.js";
import { Name, Time } from "../components/text.js";
import { counted } from "../lib/format.js";
import { useGet } from "../lib/live.js";
import { href } from "../lib/router.js";
import { html } from "../lib/ui.js";
import { Governance } from "./governance.js";

const PAGE = 50;
const COLUMNS = [
  { title: "On", kind: "lead", cell: (hold) => html`<${HoldScope} hold=${hold} />` },
  { title: "Name", kind: "text", cell: ({ name }) => name && html`<${Name} name=${name} />` },
  { title: "Reason", kind: "text", cell: (hold) => hold.reason },
  { title: "By", kind: "text", cell: (hold) => hold.by },
  { title: "Placed", cell: (hold) => html`<${Time} at=${hold.placed_at} />` },
  { title: "Covers", kind: "number", cell: (hold) => counted(hold.covers, "execution") },
];

export function Holds({ params }) {
  const cursor = params.get("cursor");
  const live = useGet("holds", { count: true, limit: PAGE, cursor });
  const content = ({ holds, next }) => html`
    ${
      holds.length
        ? html`<${Table} caption="Holds" columns=${COLUMNS} rows=${holds} />`
        : html`<${Empty} title="No holds are in force."><code>ebbtide hold place</code> keeps executions from expiry and erasure.<//>`
    }
    <${Pager} cursor=${cursor} next=${next} />
  `;
  const held = html`<a href=${href("executions", "", { held: true })}>All held executions</a>`;
  return html`
    <${Governance} tab="holds" />
    <${Card} id="holds" title="Holds" note="What they cover neither expires nor can be erased" tools=${held}>
      <${Loaded} live=${live} what="the holds">${content}<//>
    <//>
  `;
}
