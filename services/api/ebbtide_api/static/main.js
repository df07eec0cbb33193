// Asks for a token when one is needed, and keeps the page up to date.

import { get, pause, token } from "./api.js";
import { showHotBytes } from "./chart.js";
import { byId } from "./dom.js";
import { followFacts } from "./facts.js";
import { showParts } from "./parts.js";
import { search } from "./search.js";
import { showProblems, showTiers } from "./tiers.js";

const REFRESH_MS = 2000;
let started = false;

function onSubmit(id, act) {
  byId(id).addEventListener("submit", (event) => {
    event.preventDefault();
    act();
  });
}

function showConnection(text, failing) {
  byId("connection").textContent = text;
  byId("connection").className = failing ? "error" : "good";
  byId("overview").classList.toggle("stale", failing);
  byId("overview").hidden = false;
}

function askForToken() {
  byId("token-error").textContent = token.get() ? "That token is not known." : "";
  token.forget();
  byId("overview").hidden = byId("forget").hidden = true;
  byId("sign-in").hidden = false;
  byId("token").focus();
}

async function refresh() {
  const [status, parts] = await Promise.all([get("status"), get("parts")]);
  showConnection("● live", false);
  byId("identity").textContent = `log ${status.log} · version ${status.version}`;
  showTiers(status);
  showProblems(status);
  showParts(parts, status);
  showHotBytes(status.hot.bytes);
  if (!started) {
    started = true;
    search();
    followFacts(status.views);
  }
}

async function keepRefreshing() {
  for (;;) {
    const began = performance.now();
    try {
      if (!document.hidden || !started) await refresh();
    } catch (error) {
      if (error.status === 401) return askForToken();
      showConnection(`Not live: ${error.message}`, true);
      // No wait will give the token a scope. With `read` alone, it still opens an execution by its id.
      if (error.status === 403) return;
    }
    // A busy api is asked less often.
    await pause(Math.max(REFRESH_MS, 2 * (performance.now() - began)));
  }
}

onSubmit("search", search);
onSubmit("sign-in", () => {
  token.set(byId("token").value.trim());
  location.reload();
});
byId("forget").hidden = !token.get();
byId("forget").addEventListener("click", () => {
  token.forget();
  location.reload();
});
keepRefreshing();
