// Each revision of an agent's settings, with what it changed, and the way back to it.
import { h, put } from "../lib/dom.js";
import { may } from "../lib/identity.js";
import { action, badge, form } from "../ui/controls.js";
import { openDialog } from "../ui/dialog.js";
import { list } from "../ui/list.js";
import { empty, toast } from "../ui/states.js";
import { when } from "../ui/values.js";
import { saveOver } from "./draft.js";
import { CONSEQUENCES } from "./rules.js";
import { changedParts, NO_SETTINGS, readRevision, readSettings } from "./settings.js";
import { changesView } from "./words.js";

/** @param {Place} place */
export function historyView(place, name) {
  let inForce = 0;
  /** @type {Map<number, HTMLElement>} */
  const rows = new Map();
  const revisions = list(place, {
    route: "agents/{name}/settings/revisions",
    filters: [{ name: "q", label: "Search", placeholder: "A person, tool, role or value" }],
    query: ({ q }) => ({ name, q }),
    noun: "revision",
    changes: ["settings"],
    key: (item) => String(item.revision),
    row,
    none: (_, isFiltered) =>
      isFiltered
        ? empty("search", "Nothing matches", "Try fewer words.")
        : empty("clock", "No revisions yet", `Each saved change to the policy of ${name} will be listed here.`),
  });
  place.onChange(["settings"], markInForce);
  markInForce().catch((error) => toast(error.message));

  /** A search may leave it out, and the list may hold a new row back, so the first row is not always the one. */
  async function markInForce() {
    inForce = (await readSettings(name)).revision;
    for (const [revision, element] of rows) element.classList.toggle("in-force", revision === inForce);
  }

  /** @param {Api["AgentSettings"]} settings */
  function row(settings) {
    const { revision } = settings;
    const changes = h("div");
    previous(revision).then(
      (before) =>
        put(
          changes,
          !before && h("p.hint", "The revision before it has been deleted, so this is all that it had."),
          changesView(before ?? NO_SETTINGS, settings),
        ),
      (error) => put(changes, h("p.problem", error.message)),
    );
    const element = h(
      revision === inForce ? "li.revision.in-force" : "li.revision",
      h(
        "div.toolbar",
        h("p", h("strong", `Revision ${revision}`), ` by ${settings.updated_by}, `, when(settings.updated_at)),
        badge("approved", "In force"),
        may("manage") && action("button.small", {}, () => goBack(revision), `Go back to revision ${revision}`),
      ),
      changes,
    );
    rows.set(revision, element);
    return element;
  }

  async function previous(revision) {
    if (revision === 1) return NO_SETTINGS;
    await Promise.resolve(); // the list has its other items once it has made all of its rows
    return revisions.items().find((each) => each.revision === revision - 1) ?? readRevision(name, revision - 1);
  }

  async function goBack(revision) {
    const [current, wanted] = await Promise.all([readSettings(name), readRevision(name, revision)]);
    if (!wanted) throw new Error(`Revision ${revision} has been deleted.`);
    if (!changedParts(current, wanted).length) throw new Error(`The policy in force equals revision ${revision}.`);
    async function submit() {
      const saved = await saveOver(current, wanted).catch((error) => {
        if (error.code !== "stale_revision") throw error;
        throw new Error("Someone has just saved another revision, so nothing was changed. Close this and look again.");
      });
      dialog.close();
      toast(`Saved as revision ${saved.revision}.`);
      await Promise.all([revisions.reload(), markInForce()]);
    }
    const dialog = openDialog(
      `Go back to revision ${revision}?`,
      form(
        { submit },
        h("p", `This saves a new revision, which differs from revision ${current.revision} as follows.`),
        changesView(current, wanted),
        h("p.hint", CONSEQUENCES),
        h(
          "div.buttons",
          h("button.primary", "Save"),
          h("button", { type: "button", onclick: () => dialog.close() }, "Cancel"),
        ),
      ),
    );
    dialog.classList.add("policy-dialog");
  }

  return revisions.element;
}
