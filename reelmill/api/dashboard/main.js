// Chooses the page from the address, and asks for a token when the API wants one.

import { events, token } from "./api.js";
import { card, h } from "./elements.js";
import { jobPage } from "./job.js";
import { overview } from "./overview.js";

let shown = new AbortController();

function show(page) {
  shown.abort();
  shown = new AbortController();
  document.title = "Reelmill";
  document.querySelector("#sign-out").hidden = !token.get();
  document.querySelector("main").replaceChildren(page(shown.signal));
  scrollTo(0, 0);
}

function route() {
  const [, id] = location.hash.match(/^#\/jobs\/([0-9a-f]{32})$/) ?? [];
  show(id ? (signal) => jobPage(id, signal) : overview);
}

function askForToken() {
  if (document.querySelector(".sign-in")) return;
  const refused = token.get() && h("p.problem", "That token is not known.");
  const field = h("input", { type: "password", required: true, pattern: "\\s*[!-~]+\\s*" });
  const onsubmit = (event) => {
    event.preventDefault();
    token.set(field.value.trim());
    route();
  };
  token.set("");
  const form = h("form.stack", { onsubmit }, h("label", "API token", field), refused, h("button.primary", "Sign in"));
  show(() => h("div.sign-in", card("Sign in", form)));
  field.focus();
}

document.querySelector("#sign-out").onclick = () => {
  token.set("");
  route();
};
events.addEventListener("unauthorized", askForToken);
addEventListener("hashchange", route);
route();
