// The form for one tier, which the API calls a gate. A key that the form doesn't change stays as it was written.
import { h } from "../lib/dom.js";
import { sentence } from "../lib/format.js";
import { field, form, select } from "../ui/controls.js";
import { openDialog } from "../ui/dialog.js";
import { conditionForm } from "./condition-form.js";
import { check } from "./draft.js";
import { checkedValue, durationField, namesField } from "./fields.js";
import { equal, listed } from "./settings.js";
import { barsRequester, quorumOf, stageOf } from "./words.js";

const LABELS = { when: "Applies", users: "People", quorum: "Approvals needed", expires_in: "Reject after" };
const EXTRA_DECISIONS = { edit: "Approvers may edit the call", respond: "Approvers may answer in the tool's place" };

/**
 * `done` gets the tier once the server has found nothing wrong with it.
 * @param {{ agent: string, tool: string, schema: object, vars: object, lastStage: number, roles: string[] }} context
 * @param {Partial<Api["Gate"]> | null} given
 */
export function openTierForm({ agent, tool, schema, vars, lastStage, roles }, given, done) {
  const tier = given ?? {};
  const when = conditionForm(tier.when, schema, vars, !given);
  const inUse = roles.length ? ` Your keys have ${roles.join(", ")}.` : "";
  const voters = namesField("Roles", tier.roles, `Separate several with commas.${inUse}`);
  const users = namesField("People", tier.users, "By the names of their keys. With neither, any approver counts.");
  const quorum = h("input", { type: "number", min: 1, required: true, value: quorumOf(tier) });
  const stage = select(stages(lastStage), String(stageOf(tier)));
  const name = h("input", { value: tier.name, autocomplete: "off" });
  const noSelf = h("input", { type: "checkbox", checked: barsRequester(tier) });
  const expiry = durationField("Reject after", tier.expires_in, "If nobody has decided. Empty means never.");
  const escalations = escalationsForm(tier.escalate);
  const decisions = decisionsForm(tier.decisions);

  function read() {
    const unlessUsual = (key, value, shown, usual) =>
      value === shown ? tier[key] : value === usual ? undefined : value;
    const changed = {
      ...tier,
      name: unlessUsual("name", name.value.trim(), String(tier.name ?? "").trim(), ""),
      when: when.read(),
      roles: voters.read(),
      users: users.read(),
      quorum: unlessUsual("quorum", quorum.valueAsNumber, quorumOf(tier), 1),
      stage: unlessUsual("stage", Number(stage.value), stageOf(tier), 1),
      allow_self: unlessUsual("allow_self", !noSelf.checked, !barsRequester(tier), true),
      expires_in: expiry.read(),
      escalate: escalations.read(),
      decisions: decisions.read(),
    };
    return Object.fromEntries(Object.entries(changed).filter(([, value]) => value !== undefined));
  }

  async function submit() {
    const changed = read();
    await check(agent, { approvals: { [tool]: [changed] } }).catch((error) => {
      const inWords = (_, key) => `${LABELS[key] ?? sentence(key)}:`;
      throw new Error(error.message.replace(/approvals\.\S+?\[0\]\.(\w+)\S*:/g, inWords));
    });
    dialog.close();
    done(changed);
  }

  const more = h(
    "details",
    { open: Boolean(tier.expires_in || tier.escalate || tier.decisions) },
    h("summary", "Expiry, escalation and edits"),
    h("div.stack", expiry.element, escalations.element, decisions.element),
  );
  const dialog = openDialog(
    given ? `Edit a tier of ${tool}` : `New tier for ${tool}`,
    form(
      { submit },
      h("fieldset", h("legend", "When"), when.element),
      h(
        "fieldset",
        h("legend", "Who approves"),
        h("div.field-pair", voters.element, users.element),
        h(
          "div.field-pair",
          field("Approvals needed", quorum, "Each from a different person."),
          field("Stage", stage, "One person can count for several tiers of a stage, but in only one stage."),
        ),
        h("label.check", noSelf, "Whoever asked can't approve"),
      ),
      field("Name of the tier", name, "Optional. Approvers see it."),
      more,
      h(
        "div.buttons",
        h("button.primary", given ? "Done" : "Add tier"),
        h("button", { type: "button", onclick: () => dialog.close() }, "Cancel"),
      ),
    ),
  );
  dialog.classList.add("policy-dialog");
  dialog.querySelector("select").focus();
}

const stages = (last) =>
  Array.from({ length: last + 1 }, (_, before) => [
    String(before + 1),
    before ? `${before + 1}: asked once stage ${before} has approved` : "1: asked at once",
  ]);

function escalationsForm(given) {
  const steps = new Set();
  const rows = h("div.stack");

  function add(step = {}) {
    const after = durationField("After", step.after);
    const [roles, users] = [namesField("These roles too", step.roles), namesField("These people too", step.users)];
    const read = () => ({
      ...step,
      after: checkedValue(after.control, (text) => {
        if (!text.trim()) throw new Error("Say after how long the escalation begins.");
        return after.read();
      }),
      roles: roles.read(),
      users: users.read(),
    });
    const remove = () => {
      steps.delete(read);
      row.remove();
      another.focus();
    };
    const row = h(
      "fieldset",
      h("legend", "Escalation"),
      after.element,
      h("div.field-pair", roles.element, users.element),
      h("div", h("button.small", { type: "button", onclick: remove }, "Remove this escalation")),
    );
    steps.add(read);
    rows.append(row);
    return after.control;
  }

  const another = h("button.small", { type: "button", onclick: () => add().focus() }, "Add an escalation");
  for (const step of listed(given)) add(step);
  const read = () => {
    const now = [...steps].map((each) => each());
    return equal(now, listed(given)) ? given : now.length ? now : undefined;
  };
  return { element: [rows, h("div", another)], read };
}

function decisionsForm(given) {
  const allows = (decision) => !given || given.includes(decision);
  const boxes = Object.keys(EXTRA_DECISIONS).map((value) =>
    h("input", { type: "checkbox", value, checked: allows(value) }),
  );
  const read = () => {
    if (boxes.every((box) => box.checked === allows(box.value))) return given;
    const ticked = boxes.filter((box) => box.checked).map((box) => box.value);
    return [...["approve", "reject"].filter(allows), ...ticked];
  };
  return { element: boxes.map((box) => h("label.check", box, EXTRA_DECISIONS[box.value])), read };
}
