// The tenant's directory of approvers: their roles, their addresses and their absences.
import { getAll, remove, replace } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { moment } from "../lib/format.js";
import { may, me } from "../lib/identity.js";
import { action, badge, field, form } from "../ui/controls.js";
import { confirmed, openDialog } from "../ui/dialog.js";
import { list } from "../ui/list.js";
import { empty } from "../ui/states.js";
import { exactText } from "../ui/values.js";
import { namesField } from "./fields.js";

const ABSENCES = Object.entries({ "": "Everyone", true: "Away now", false: "Not away" });
const LABELS = { roles: "Roles", email: "Email", "away.until": "Away until", "away.substitute": "Substitute" };

/** @param {Place} place */
export function approversView(place) {
  const add = h("button.primary", { onclick: () => openApproverForm(null, saved) }, "Add a person");
  const people = list(place, {
    route: "approvers",
    noun: "approver",
    changes: ["approvers"],
    key: (approver) => approver.name,
    filters: [
      { name: "q", label: "Search", placeholder: "Name, role or email" },
      { name: "away", label: "Show", options: ABSENCES },
    ],
    tools: [may("manage") && add],
    row,
    none: (_, isFiltered) =>
      isFiltered
        ? empty("search", "Nobody matches", "Try fewer words.")
        : empty("inbox", "Nobody is listed yet", "Add the people who should be told when a call waits for them."),
  });

  /** The row that had the focus is replaced, so the focus goes to the new one. */
  async function saved(name) {
    await people.reload();
    const buttons = [...people.element.querySelectorAll("button[data-name]")];
    (buttons.find((button) => button.dataset.name === name) ?? add).focus();
  }

  /** @param {Api["Approver"]} approver */
  function row(approver) {
    const { name, roles, email, away } = approver;
    const drop = async () => {
      const absence = away ? ` Their absence ends, so ${away.substitute} no longer votes for them.` : "";
      const consequence = `They get no more emails, and the links that they were sent stop working.${absence} Their keys still work.`;
      if (!(await confirmed(`Remove ${name} from the directory?`, consequence, "Remove"))) return;
      await remove("approvers/{name}", { name });
      await saved();
    };
    const edit = { "aria-label": `Edit ${name}`, "data-name": name, onclick: () => openApproverForm(approver, saved) };
    return h(
      "li.item.wrapping",
      h(
        "div",
        h(
          "p.tags",
          h("strong", exactText(name)),
          roles.map((role) => h("span.tag", role)),
          away && badge("waiting", "Away"),
        ),
        h("p.hint", email ? exactText(email) : "No email address"),
        away && h("p.hint", exactText(away.substitute), ` votes in their place until ${moment(away.until)}.`),
      ),
      h(
        "div.buttons",
        (may("manage") || (name === me.name && may("decide"))) && h("button.small", edit, "Edit"),
        may("manage") && action("button.small", { "aria-label": `Remove ${name}` }, drop, "Remove"),
      ),
    );
  }

  return [
    h(
      "p.muted",
      "The directory says who is told of an approval, and who stands in for them. Its roles add nothing to a person's key, so to vote in Studio they need the role on their key too.",
      may("manage") && [" ", h("a", { href: "#/manage/keys" }, "Manage keys")],
    ),
    people.element,
  ];
}

const localTime = (time) => new Date(Date.parse(time) - new Date(time).getTimezoneOffset() * 60_000).toISOString();

/**
 * It sends only the fields that were changed, so it never undoes what someone else has changed in another.
 * @param {Api["Approver"] | null} given
 */
function openApproverForm(given, saved) {
  const name = h("input", { required: true, autocomplete: "off", autocapitalize: "none" });
  const roles = namesField("Roles", given?.roles, "They are told of the tiers that name these. Separate with commas.");
  const email = h("input", { value: given?.email, inputmode: "email", autocomplete: "off", autocapitalize: "none" });
  const isAway = h("input", { type: "checkbox", checked: Boolean(given?.away), onchange: () => showAbsence() });
  const shownUntil = given?.away ? localTime(given.away.until).slice(0, 16) : "";
  const until = h("input", { type: "datetime-local", value: shownUntil });
  const substitute = h("input", { value: given?.away?.substitute, autocomplete: "off", autocapitalize: "none" });
  const absence = h(
    "div.field-pair",
    field("Away until", until, `In your time zone, ${new Intl.DateTimeFormat().resolvedOptions().timeZone}.`),
    field("Substitute", substitute, "The name under which they vote."),
  );
  const showAbsence = () => {
    absence.hidden = !isAway.checked;
    until.required = substitute.required = isAway.checked;
  };

  function changes() {
    /** @type {Api["ApproverChange"]} */
    const change = {};
    if (roles.read() !== given?.roles) change.roles = roles.read() ?? null;
    if (email.value !== email.defaultValue) change.email = email.value.trim() || null;
    if (!isAway.checked && given?.away) change.away = null;
    if (isAway.checked && (until.value !== shownUntil || substitute.value !== substitute.defaultValue))
      change.away = { until: new Date(until.value).toISOString(), substitute: substitute.value.trim() };
    return change;
  }

  async function submit() {
    const chosen = given?.name ?? name.value.trim();
    const isSame = (each) => each.name.toLowerCase() === chosen.toLowerCase();
    const taken = !given && (await getAll("approvers", { q: chosen })).find(isSame);
    if (taken) throw new Error(`${taken.name} is in the directory already. Edit that entry instead.`);
    await replace("approvers/{name}", changes(), { params: { name: chosen } }).catch((error) => {
      throw new Error(
        error.message.replace(/^([a-z.]+)(\[\d+\])?:/, (all, key) => (LABELS[key] ? `${LABELS[key]}:` : all)),
      );
    });
    dialog.close();
    await saved(chosen);
  }

  showAbsence();
  const dialog = openDialog(
    given ? `Edit ${given.name}` : "Add a person",
    form(
      { submit },
      !given && field("Name", name, "The name under which they vote, such as their key's."),
      may("manage") && [
        roles.element,
        field("Email", email, "Your webhooks that notify the directory send their links here."),
      ],
      h("label.check", isAway, "Away, with a substitute"),
      absence,
      h("button.primary", "Save"),
    ),
  );
  dialog.querySelector("input").focus();
}
