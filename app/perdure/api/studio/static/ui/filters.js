// A page's search, filters and sort. Their values are kept in the address, so that a view can be shared or reloaded.
import { h } from "../lib/dom.js";
import { field, select } from "./controls.js";

const TYPING_MS = 250;

/**
 * Calls `changed` with the values that are not empty, once typing pauses.
 * @param {Place} place
 * @param {Filter[]} specs
 * @param {(values: Values) => unknown} changed
 */
export function filters(place, specs, changed) {
  const controls = specs.map((spec) => control(spec, place.query.get(spec.name) ?? spec.initial ?? ""));
  const entries = () => specs.map((spec, index) => ({ spec, value: controls[index].value.trim() }));
  /** @returns {Values} */
  const values = () => Object.fromEntries(entries().flatMap(({ spec, value }) => (value ? [[spec.name, value]] : [])));
  const isFiltered = () => entries().some(({ spec, value }) => value !== (spec.initial ?? ""));
  let applied = JSON.stringify(values());
  let timer;

  function apply() {
    if (place.signal.aborted || applied === JSON.stringify(values())) return;
    applied = JSON.stringify(values());
    const inAddress = entries().map(({ spec, value }) => [spec.name, value === (spec.initial ?? "") ? null : value]);
    place.setQuery(Object.fromEntries(inAddress));
    changed(values());
  }

  function schedule(event) {
    clearTimeout(timer);
    if (event.type === "submit") event.preventDefault();
    if (event.target.tagName === "INPUT") timer = setTimeout(apply, TYPING_MS);
    else apply();
  }

  /** Sets these filters, as if a person had. */
  function set(given) {
    for (const each of controls) if (Object.hasOwn(given, each.name)) each.value = given[each.name] ?? "";
    apply();
  }

  const reset = () => set(Object.fromEntries(specs.map((spec) => [spec.name, spec.initial])));
  const fields = (isFolded) =>
    specs.flatMap((spec, index) => (Boolean(spec.more) === isFolded ? [field(spec.label, controls[index])] : []));
  const folded = fields(true);
  const open = entries().some(({ spec, value }) => spec.more && value !== (spec.initial ?? ""));
  const element = h(
    "form.filters",
    { role: "search", oninput: schedule, onsubmit: schedule, hidden: !specs.length },
    fields(false),
    folded.length > 0 && h("details.more-filters", { open }, h("summary", "More filters"), h("div.filters", folded)),
  );
  return { element, values, isFiltered, set, reset };
}

/** @param {Filter} spec */
function control({ name, options, type = "search", placeholder }, value) {
  if (!options) return h("input", { name, type, placeholder, value, autocomplete: "off" });
  // A value from the address that the menu lacks is shown, so that the list is never wider than its address says.
  const isKnown = !value || options.some(([each]) => each === value);
  return select(isKnown ? options : [...options, [value, value]], value, { name });
}
