import { h } from "./lib/dom.js";
import { signIn } from "./lib/identity.js";
import { field, form } from "./ui/controls.js";

export function signInPage(problem, enter) {
  const key = h("input", { type: "password", required: true, autocomplete: "off", placeholder: "pdk_…" });
  const submit = async () => {
    await signIn(key.value);
    enter();
  };
  return h(
    "main.signin",
    h(
      "div.card",
      h("img", { src: "studio/icon.svg", alt: "", width: 40, height: 40 }),
      h("h1", "Sign in to Perdure"),
      h("p.muted", "Approve, watch and try your agents."),
      form({ submit, problem }, field("Key", key), h("button.primary", "Sign in")),
      h("p.hint", "No key? Ask an admin, or run ", h("code", "perdure keys create"), " on the server."),
    ),
  );
}
