// The editor for one agent's settings: it draws the draft, saves it, and notices when someone else has saved first.
import { get, getAll } from "../lib/api.js";
import { h, put } from "../lib/dom.js";
import { may } from "../lib/identity.js";
import { form } from "../ui/controls.js";
import { confirmed, openDialog } from "../ui/dialog.js";
import { announce, toast } from "../ui/states.js";
import { when } from "../ui/values.js";
import { Draft } from "./draft.js";
import { modelView, variablesView } from "./other-settings.js";
import { readSettings } from "./settings.js";
import { tiersView } from "./tiers.js";
import { changesView, partWords } from "./words.js";

const STALE_REVISION = 412;

/**
 * @param {Place} place
 * @param {Api["SettingsOptions"]} options
 */
export async function rulesView(place, options) {
  const name = options.agent;
  const readOptions = () => get("agents/{name}/settings/options", { name });
  const [saved, keys] = await Promise.all([readSettings(name), decidingKeys()]);
  const draft = new Draft(saved);
  /** @type {import("./tiers.js").Editor} */
  const editor = { draft, options, keys, change };
  const [status, content, bar] = [h("div.stack"), h("div.stack"), h("div.save-bar")];
  const element = h("div.stack", { tabindex: -1 }, status, content, bar);

  function change(part, value, focus) {
    draft.set(part, value);
    draw(focus);
    announce(draft.isChanged ? "Changed, but not saved yet" : "No unsaved changes");
  }

  function typed(part, value) {
    draft.set(part, value);
    drawBar();
  }

  /** `focus` names the control that has the keyboard's focus afterwards. */
  function draw(focus = element.querySelector(":focus")?.dataset.focus) {
    put(status, draft.isStale ? conflictView(draft, () => draw("save")) : revisionLine(draft.saved));
    put(
      content,
      h("h2", "Who approves"),
      h("p.muted", "A call waits until every tier that applies to it is met. Yours add to the operator's."),
      tiersView(editor),
      h("h2", "Other settings"),
      variablesView(editor),
      modelView(editor, typed),
    );
    drawBar();
    const controls = [...element.querySelectorAll("[data-focus]")];
    if (focus) (controls.find((each) => each.dataset.focus === focus && each.checkVisibility()) ?? element).focus();
  }

  function drawBar() {
    bar.hidden = !draft.isChanged;
    const next = draft.isStale
      ? h("button.primary", { onclick: showConflict }, "See the newer revision")
      : h("button.primary", { onclick: review, "data-focus": "save" }, "Review and save");
    put(bar, h("strong", "Not saved yet"), h("div.buttons", h("button", { onclick: discard }, "Discard"), next));
  }

  const showConflict = () => status.querySelector("section").focus();

  async function discard() {
    if (!(await confirmed("Discard your changes?", "The saved policy stays as it is.", "Discard"))) return;
    draft.discard();
    draw("save");
  }

  function review() {
    const base = draft.base;
    async function submit() {
      try {
        await draft.save();
        toast(`Saved as revision ${base.revision + 1}.`);
      } catch (error) {
        if (error.status !== STALE_REVISION) throw error;
        await draft.refresh();
      }
      dialog.close();
      draw("save");
      if (draft.isStale) showConflict();
    }
    const dialog = openDialog(
      `Save the policy of ${name}?`,
      form(
        { submit },
        changesView(base, draft.settings),
        h("p.hint", CONSEQUENCES),
        h(
          "div.buttons",
          h("button.primary", "Save"),
          h("button", { type: "button", onclick: () => dialog.close() }, "Keep editing"),
        ),
      ),
    );
    dialog.classList.add("policy-dialog");
  }

  place.onChange(["settings", "keys"], async () => {
    // An open form was begun from the settings as they were, so they must not change under it.
    const dialog = document.querySelector("dialog[open]");
    if (dialog) await new Promise((resolve) => dialog.addEventListener("close", resolve));
    const shown = JSON.stringify([editor.options, editor.keys]);
    const [latest, nowOffered, nowKeys] = await Promise.all([readSettings(name), readOptions(), decidingKeys()]);
    if (document.querySelector("dialog[open]")) return;
    Object.assign(editor, { options: nowOffered, keys: nowKeys });
    if (draft.accept(latest) || shown !== JSON.stringify([nowOffered, nowKeys])) draw();
  });
  draw();
  return element;
}

export const CONSEQUENCES =
  "Tiers and variables hold at once for every call that has not run yet. An approval that is already waiting keeps " +
  "the tiers that it was asked with, and must meet any new ones too.";

async function decidingKeys() {
  if (!may("manage")) return null;
  const isUsable = (/** @type {Api["Key"]} */ key) => !key.revoked_at && !(Date.parse(key.expires_at) < Date.now());
  const decides = ({ roles }) => roles.includes("approver") || roles.includes("admin");
  return (await getAll("keys"))
    .filter((key) => isUsable(key) && decides(key))
    .map(({ name, roles }) => ({ name, roles }));
}

/** @param {Api["AgentSettings"]} saved */
const revisionLine = (saved) =>
  h(
    "p.hint",
    saved.revision
      ? [`Revision ${saved.revision} is in force. ${saved.updated_by} saved it `, when(saved.updated_at), "."]
      : "Nothing has been saved for this agent yet.",
    !may("manage") && " Only an admin can change it.",
  );

/** @param {Draft} draft */
function conflictView(draft, settled) {
  const { clashes, saved } = draft;
  const choice = (selector, text, dropped) => {
    const onclick = () => {
      draft.carryOver(dropped);
      settled();
    };
    return h(selector, { onclick }, text);
  };
  const both = new Intl.ListFormat("en").format(clashes.map(partWords));
  return h(
    "section.card.stack.policy-conflict",
    { role: "alert", tabindex: -1 },
    h("h2", `${saved.updated_by} saved revision ${saved.revision} while you were editing`),
    h("p", `Your changes are still here, and are not saved. This has changed since revision ${draft.base.revision}:`),
    changesView(draft.base, saved),
    clashes.length > 0 && h("p", `You both changed ${both}. Choose whose to keep. All other changes of both are kept.`),
    h(
      "div.buttons",
      clashes.length
        ? [choice("button", "Keep theirs", clashes), choice("button", "Keep mine", [])]
        : choice("button.primary", "Add my changes to theirs", []),
    ),
  );
}
