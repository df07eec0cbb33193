// Asking for a token.

import { Notice } from "../components/states.js";
import { setToken } from "../lib/api.js";
import { html, useLayoutEffect, useRef, useState, useTitle } from "../lib/ui.js";

export function SignIn({ why }) {
  const input = useRef(null);
  const [malformed, setMalformed] = useState(false);
  useTitle("Token");
  useLayoutEffect(() => input.current.focus(), []);
  const submit = (event) => {
    event.preventDefault();
    const token = input.current.value.trim().replace(/^bearer\s+/i, "");
    if (/^[!-~]+$/.test(token)) setToken(token);
    else setMalformed(true);
  };
  const fault = malformed
    ? "A token is printable ASCII, without spaces."
    : why === "wrong" && "That token is not known. It may have been withdrawn.";
  return html`
    <form id="sign-in" class="card" onSubmit=${submit}>
      <h1>${why === "another" ? "Use another token" : "This log needs a token"}</h1>
      <p class="note">
        The scope <code>list</code> shows searches and health, <code>read</code> opens executions, and <code>audit</code> shows
        erasures and the audit trail. The token is kept only in this tab.
      </p>
      ${fault && html`<${Notice} tone="bad">${fault}<//>`}
      <label>Token <input ref=${input} name="token" type="password" autocomplete="off" required /></label>
      <button class="primary">Open</button>
    </form>
  `;
}
