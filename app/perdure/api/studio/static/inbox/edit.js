// The fields that edit a call. They are tied to the arguments from which they were filled in, and the vote names those.
import { h, put } from "../lib/dom.js";
import { isObject, own, same } from "../lib/json.js";
import { notice } from "../ui/states.js";
import { changesView, labelled } from "../ui/values.js";
import { schemaForm } from "./schema-form.js";

/** @param {Api["Approval"]} first */
export function editFields(first) {
  let approval = first;
  let lastValid = first.arguments;
  let fields = schemaForm(first.parameters, first.arguments);
  const inputs = h("div.stack", { oninput: showChanges }, fields.elements);
  const changes = h("div", { "aria-live": "polite" });
  const warnings = h("div.stack");

  function showChanges() {
    try {
      lastValid = fields.read();
    } catch (error) {
      return put(changes, h("p.problem", error.message));
    }
    const { arguments: current, proposed_arguments: asked, votes } = approval;
    const replaced = asked
      ? differing(current, lastValid).filter((name) => differing(asked, current).includes(name))
      : [];
    const isSame = same(lastValid, current);
    put(changes, isSame ? h("p.hint", "Nothing yet.") : changesView(current, lastValid, { changedOnly: true }));
    put(
      warnings,
      replaced.length > 0 && notice("warning", `This replaces the earlier edit of ${replaced.join(" and ")}.`),
      votes.some((vote) => !vote.voided) && h("p.hint", "An edit sets aside the votes so far."),
    );
  }

  /**
   * Someone else has edited the call. Their values fill the fields that this person has left alone.
   * @param {Api["Approval"]} newer
   */
  function takeIn(newer) {
    lastValid = merged(approval.arguments, lastValid, newer.arguments);
    approval = newer;
    fields = schemaForm(newer.parameters, lastValid);
    put(inputs, notice("info", "These fields now have the other edit, as well as your own changes."), fields.elements);
    showChanges();
  }

  function body() {
    const edited = fields.read();
    if (same(edited, approval.arguments))
      throw new Error("Nothing has changed. To approve the call as it is, go back.");
    return { arguments: edited, seen: approval.arguments };
  }

  showChanges();
  const content = [inputs, labelled("What you changed", changes), warnings];
  return { content, verb: "Approve with changes", body, takeIn };
}

const namesIn = (...objects) => [...new Set(objects.flatMap((each) => Object.keys(each)))];

/** The paths of the values that differ, such as `payee.iban`. */
function differing(one, other) {
  return namesIn(one, other).flatMap((name) => {
    const [left, right] = [own(one, name), own(other, name)];
    if (isObject(left) && isObject(right)) return differing(left, right).map((inner) => `${name}.${inner}`);
    return same(left, right) ? [] : [name];
  });
}

/** `theirs`, with whatever `mine` changed from `base`. */
function merged(base, mine, theirs) {
  if (same(base, mine)) return theirs;
  if (![base, mine, theirs].every(isObject)) return mine;
  const members = namesIn(theirs, mine).map((name) => [
    name,
    merged(own(base, name), own(mine, name), own(theirs, name)),
  ]);
  return Object.fromEntries(members.filter(([, value]) => value !== undefined));
}
