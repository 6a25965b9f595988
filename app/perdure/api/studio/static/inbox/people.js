// Choosing a colleague by name.
import { getAll } from "../lib/api.js";
import { h, uniqueId } from "../lib/dom.js";
import { me } from "../lib/identity.js";
import { field } from "../ui/controls.js";

export const directory = () => getAll("approvers");

/**
 * Nobody needs an entry in the directory in order to vote, so any name is taken. One that it lacks may be a typo.
 * @param {string} label
 * @param {Api["Approver"][]} approvers
 */
export function personField(label, approvers, chosen = "") {
  const names = approvers.map(({ name }) => name).filter((name) => name !== me.name);
  const options = names.toSorted().map((value) => h("option", { value }));
  const known = h("datalist", { id: uniqueId() }, options);
  const input = h("input", {
    required: true,
    autocomplete: "off",
    autocapitalize: "none",
    list: known.id,
    value: chosen,
  });
  const doubt = h("p.hint", { "aria-live": "polite" });

  function read() {
    const typed = input.value.trim();
    const alike = names.filter((name) => name.toLowerCase() === typed.toLowerCase());
    return alike.length === 1 ? alike[0] : typed;
  }

  input.addEventListener("input", () => {
    const name = read();
    const isKnown = !name || names.some((each) => each.startsWith(name));
    doubt.textContent = isKnown ? "" : `${name} isn't in the directory of approvers, so check the spelling.`;
  });
  return { element: h("div", field(label, input, "The name with which they sign in."), known, doubt), read };
}
