// Starts the operator's page. The operator's key has no cookie, so it lives in this tab's memory and nowhere else.
import { get, sendKey } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { Place } from "../lib/place.js";
import { field, form } from "../ui/controls.js";
import { applyTheme } from "../ui/theme.js";
import { variantsPage } from "./page.js";

const app = document.getElementById("app");

function askForKey() {
  const key = h("input", { type: "password", required: true, autocomplete: "off" });
  async function submit() {
    if (!/^[!-~]+$/.test(key.value.trim())) throw new Error("That doesn't look like a key: a key has no spaces.");
    sendKey(key.value.trim());
    const agents = await get("operator/rollouts").catch((error) => {
      if (error.status === 401) throw new Error("That is not the operator's key. A tenant's key doesn't work here.");
      throw error.status === 404 ? new Error("This server has no operator's key. Set PERDURE_OPERATOR_KEY.") : error;
    });
    if (!location.hash.startsWith("#/")) history.replaceState(null, "", "#/");
    const page = variantsPage(new Place(location.hash), agents.data, () => location.reload());
    app.replaceChildren(page);
    page.focus();
  }
  app.replaceChildren(
    h(
      "main.signin",
      h(
        "div.card",
        h("img", { src: "studio/icon.svg", alt: "", width: 40, height: 40 }),
        h("h1", "Compare variants"),
        h("p.muted", "This page is for the operator, since weights hold for every tenant."),
        form({ submit }, field("The operator's key", key), h("button.primary", "Open")),
        h(
          "p.hint",
          "It is the server's ",
          h("code", "PERDURE_OPERATOR_KEY"),
          ". This page forgets it when it reloads.",
        ),
      ),
    ),
  );
  key.focus();
}

applyTheme();
askForKey();
