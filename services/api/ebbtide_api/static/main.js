// The frame around every view: navigation, whether the page is live, the time zone and the token.

import { Empty, Loading } from "./components/states.js";
import { session, setToken } from "./lib/api.js";
import { grouped, setZone, zone } from "./lib/format.js";
import { freshness, useFreshness, useGet } from "./lib/live.js";
import { href, route } from "./lib/router.js";
import { html, render, useErrorBoundary, useLayoutEffect, useState, useTitle } from "./lib/ui.js";
import { Search } from "./views/search.js";
import { SignIn } from "./views/sign-in.js";

// For each address: its section, its view, and its view where it has an id.
const VIEWS = new Map([
  ["executions", ["executions", "Search", "Execution"]],
  ["workflows", ["workflows", "Workflows", "Workflows"]],
  ["health", ["health", "Health"]],
  ["parts", ["health", "Health", "Part"]],
  ["holds", ["holds", "Holds"]],
  ["governance", ["holds", "Holds"]],
  ["erasures", ["holds", "Erasures", "Erasure"]],
  ["audit", ["holds", "Audit"]],
  ["facts", ["facts", "Facts"]],
]);
const SECTIONS = {
  executions: "Executions",
  workflows: "Workflows",
  health: "Health",
  holds: "Governance",
  facts: "Facts",
};
const PREFETCH_MS = 1500;
const MARKS = { live: "Live", loading: "Loading", late: "Not live: waiting", failing: "Not live", offline: "Offline" };

function Console() {
  const { asking, token } = session.use();
  const { view, id, params } = route.use();
  const [section, ...names] = VIEWS.get(view) ?? [];
  const name = names[id ? 1 : 0] ?? "Nowhere";
  const View = useView(name);
  const status = useGet(!asking && "status", {}, name === "Health" ? { every: 2000 } : { every: 10_000, aside: true });
  const link = ([to, text]) => html`
    <a href=${href(to)} aria-current=${to === section ? "page" : undefined}>
      ${text}${to === "health" && html`<${ProblemCount} ...${status} />`}
    </a>
  `;
  return html`
    <header>
      <button class="skip" onClick=${() => document.querySelector("main").focus()}>Skip to the content</button>
      <a class="brand" href="#/"><img src="console/icon.svg" alt="" width="26" height="26" />Ebbtide</a>
      ${status.data &&
        html`<span id="log" class="note" title=${`Version ${status.data.version}`}>log ${status.data.log}</span>`}
      ${!asking && html`<nav aria-label="Sections">${Object.entries(SECTIONS).map(link)}</nav>`}
      ${!asking && html`<div class="tools"><${Freshness} /><${Zone} /></div>`}
      ${token && html`<button id="forget" class="small" onClick=${() => setToken(null, "missing")}>Forget token</button>`}
    </header>
    <main tabindex="-1">
      ${
        asking
          ? html`<${SignIn} why=${asking} />`
          : html`<${Guarded} key=${`${view}/${id}`}><${View} id=${id} params=${params} status=${status} /><//>`
      }
    </main>
  `;
}

/** The other views are fetched when one is wanted, or soon after the start, so that they are there in an outage. */
function useView(name) {
  const [views, setViews] = useState({ Search, Nowhere });
  const wanted = !views[name];
  useLayoutEffect(() => {
    const fetchOthers = () =>
      import("./views/others.js").then(
        (others) => setViews({ ...views, ...others }),
        () => setViews({ ...views, Missing }),
      );
    const timer = setTimeout(fetchOthers, wanted ? 0 : PREFETCH_MS);
    return () => clearTimeout(timer);
  }, [wanted]);
  return views[name] ?? views.Missing ?? Coming;
}

function Coming() {
  useFreshness("loading");
  return html`<${Loading} what="the page" />`;
}

/** A browser does not ask again for a module that it could not get. */
function Missing() {
  useFreshness("offline");
  return html`<h1>Offline</h1><${Empty} title="This page could not be fetched.">Reload it once the api answers.<//>`;
}

function ProblemCount({ data, error }) {
  if (error) return error.status !== 403 && html`<span class="count">?<span class="unread"> unknown</span></span>`;
  const count = data?.problems.length;
  return count > 0 && html`<span class="count">${grouped(count)}<span class="unread"> to look at</span></span>`;
}

function Freshness() {
  const state = freshness.use();
  return html`<span id="freshness" role="status" data-state=${state}>${MARKS[state]}</span>`;
}

const Zone = () => html`
  <select id="zone" class="small" aria-label="Time zone" value=${zone.use()}
    onChange=${(event) => setZone(event.target.value)}>
    <option value="utc">UTC</option>
    <option value="local">Local time</option>
  </select>
`;

/** A view that breaks must not freeze, showing old data under a live mark. */
function Guarded({ children }) {
  const [error] = useErrorBoundary((thrown) => reportError(thrown));
  return error
    ? html`<h1>This page broke</h1><${Empty} title=${String(error)}>Reload it, and report this if it recurs.<//>`
    : children;
}

function Nowhere() {
  useTitle("No such page");
  return html`<h1>No such page</h1>
    <${Empty} title="The console has nothing at this address."><a href="#/">Search the executions</a><//>`;
}

addEventListener("keydown", (event) => {
  const box = document.querySelector("main input[type=search]");
  if (event.key !== "/" || !box || event.target.matches("input, select") || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  box.focus();
  box.select();
});

render(html`<${Console} />`, document.getElementById("console"));
