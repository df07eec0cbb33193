// What stands in for data: while it loads, when there is none, and when it can't be had.

import { setToken } from "../lib/api.js";
import { sentence } from "../lib/format.js";
import { html } from "../lib/ui.js";
import { Prose, Time } from "./text.js";

export const Loading = ({ what }) => html`<p class="state loading" role="status">Loading ${what}…</p>`;

export const Empty = ({ title, children }) =>
  html`<div class="state empty"><strong>${title}</strong><p>${children}</p></div>`;

export const Notice = ({ tone = "info", children }) => html`
  <div class="notice" data-tone=${tone} role=${tone === "bad" ? "alert" : "status"}>${children}</div>
`;

function headline({ status, scopes }, what) {
  if (status === 403 && scopes) return `This token may not see ${what}.`;
  if (status === 400) return "That can't be asked for.";
  return status ? `${sentence(what)} can't be shown.` : "Offline.";
}

/** `at` is when the data that is still shown was had. */
export const Trouble = ({ error, what, at }) => html`
  <${Notice} tone=${error.status === 403 ? "warn" : "bad"}>
    <p>
      <strong>${headline(error, what)}</strong> <${Prose} text=${sentence(error.message).replace(/(?<![.?])$/, ".")} />
      ${at && html` What is shown is from <${Time} at=${at} />.`}
      ${(!error.status || error.status >= 500) && " The console keeps trying."}
    </p>
    ${error.scopes && html`<button class="small" onClick=${() => setToken(null, "another")}>Use another token</button>`}
  <//>
`;

/** Draws what `useLive` returned. Its child is a function of the data. */
export const Loaded = ({ live, what, children }) => html`
  ${live.error && html`<${Trouble} error=${live.error} what=${what} at=${live.at} />`}
  ${
    live.data
      ? html`<div class="loaded" aria-busy=${Boolean(live.busy)}>${children(live.data)}</div>`
      : !live.error && html`<${Loading} what=${what} />`
  }
`;
