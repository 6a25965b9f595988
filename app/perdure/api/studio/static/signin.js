// The pages outside the shell: signing in, and why a tab can't go on.
import { h } from "./lib/dom.js";
import { signIn } from "./lib/identity.js";
import { action, field, form } from "./ui/controls.js";

const outside = (title, ...content) =>
  h(
    "main.signin",
    h(
      "div.card",
      h("img", { src: "studio/icon.svg", alt: "", width: 40, height: 40 }),
      h("h1", { tabindex: -1 }, title),
      content,
    ),
  );

export function signInPage(problem, enter) {
  const key = h("input", { type: "password", required: true, autocomplete: "off", placeholder: "pdk_…" });
  const submit = async () => {
    await signIn(key.value);
    enter();
  };
  return outside(
    "Sign in to Perdure",
    h("p.muted", "Approve, watch and try your agents."),
    form({ submit, problem }, field("Key", key), h("button.primary", "Sign in")),
    h("p.hint", "No key? Ask an admin, or run ", h("code", "perdure keys create"), " on the server."),
  );
}

export const refusedPage = (reason, retry, signOut) =>
  outside(
    "Studio can't open",
    h("p.muted", reason),
    h("div.buttons", action("button.primary", {}, retry, "Try again"), action("button", {}, signOut, "Sign out")),
  );

/**
 * @param {Api["Me"]} was
 * @param {Api["Me"]} now
 */
export const stalePage = (was, now, carryOn, askForKey, signOut) =>
  outside(
    "Another key has signed in",
    h(
      "p.muted",
      `This tab was signed in as ${was.name} of ${was.tenant}. `,
      `Another tab has since signed this browser in as ${now.name} of ${now.tenant}, so this one has stopped.`,
    ),
    action("button.primary", {}, carryOn, `Continue as ${now.name}`),
    action("button", {}, askForKey, "Use another key"),
    action("button", {}, signOut, "Sign out"),
  );
