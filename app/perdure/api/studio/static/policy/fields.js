// Small fields that the policy's forms share.
import { h } from "../lib/dom.js";
import { field, select } from "../ui/controls.js";
import { numberLiteral } from "./conditions.js";
import { listed } from "./settings.js";
import { splitDuration } from "./words.js";

const UNITS = { m: "minutes", h: "hours", d: "days" };

/** What `convert` makes of the control's text. If it throws, the control is marked and gets the focus. */
export function checkedValue(control, convert) {
  control.ariaInvalid = null;
  try {
    return convert(control.value);
  } catch (error) {
    control.ariaInvalid = "true";
    control.closest("details")?.setAttribute("open", "");
    control.focus();
    throw error;
  }
}

/** A list of names. If it is left alone, `read()` gives back what was given, since a name may hold a comma. */
export function namesField(label, given, help) {
  const control = h("input", { value: listed(given).join(", "), autocomplete: "off", autocapitalize: "none" });
  const untouched = control.value;
  const withComma = listed(given).filter((name) => /[,;]/.test(name));
  const read = () => {
    if (control.value === untouched) return given;
    const kept = withComma.filter((name) => control.value.includes(name));
    const rest = kept.reduce((text, name) => text.replace(name, ""), control.value);
    const names = [...new Set([...kept, ...rest.split(/[,;]/).flatMap((name) => name.trim() || [])])];
    return names.length ? names : undefined;
  };
  return { element: field(label, control, help), control, read };
}

export function durationField(label, given, help) {
  const shown = given == null ? { amount: "", unit: "d" } : splitDuration(given);
  const amount = h("input", { value: String(shown.amount), inputmode: "decimal", autocomplete: "off" });
  const units = Object.entries(shown.unit === "s" ? { s: "seconds", ...UNITS } : UNITS);
  const unit = select(units, shown.unit);
  const read = () => {
    if (amount.value === String(shown.amount) && unit.value === shown.unit) return given;
    return checkedValue(amount, (text) => (text.trim() ? numberLiteral(text) + unit.value : undefined));
  };
  return { element: h("div.field-pair", field(label, amount, help), field("Unit", unit)), control: amount, read };
}
