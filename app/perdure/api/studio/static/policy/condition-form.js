// The fields for when a tier applies. CEL that they can't show is kept, and is edited as text.
import { h, put } from "../lib/dom.js";
import { LargeNumber } from "../lib/json.js";
import { field, select } from "../ui/controls.js";
import {
  fromCel,
  isVariable,
  kindOf,
  labelOf,
  member,
  namesIn,
  numberLiteral,
  quoted,
  subjectsOf,
  TESTS,
  toCel,
} from "./conditions.js";
import { checkedValue } from "./fields.js";

const MODES = [
  ["always", "On every call"],
  ["all", "When all of these hold"],
  ["any", "When any of these holds"],
  ["cel", "When a CEL expression holds"],
];

/** `read()` gives the CEL, or undefined for every call. A new tier starts as a threshold if its tool takes a number. */
export function conditionForm(when, schema, vars, isNew) {
  const subjects = subjectsOf(schema);
  const limits = Object.keys(vars).filter(
    (name) => typeof vars[name] === "number" || vars[name] instanceof LargeNumber,
  );
  const given = fromCel(when);
  const isShown = given?.comparisons.every((each) => fitsFields(each, subjects));
  const isAlways = !when && !(isNew && subjects[0].kind === "number");
  const mode = select(MODES, isAlways ? "always" : !isShown ? "cel" : given.any ? "any" : "all", {
    onchange: switchMode,
  });
  const cel = h("textarea.code", { rows: 3, spellcheck: "false" }, when ?? "");
  const rows = [];
  const rowList = h("div.comparisons");
  const another = h("button.small", { type: "button", onclick: () => addRow().focus() }, "Add a condition");
  const simple = h("div.comparisons", rowList, h("div", another));
  const written = field("CEL expression", cel, "Such as args.amount > 500 && size(args.items) > 3");
  let any = mode.value === "any";
  let generated = "";

  function addRow(comparison) {
    const row = comparisonRow(comparison, subjects, limits, () => {
      rows.splice(rows.indexOf(row), 1);
      row.element.remove();
      if (!rows.length) mode.value = "always";
      switchMode();
      mode.focus();
    });
    rows.push(row);
    rowList.append(row.element);
    return row;
  }

  const fromRows = () => toCel({ comparisons: rows.map((row) => row.read()), any });

  function switchMode() {
    const isSimple = ["all", "any"].includes(mode.value);
    const isUnwritten = mode.value === "cel" && cel.value === generated;
    if (isUnwritten && rows.every((row) => row.isComplete())) cel.value = generated = fromRows();
    if (isSimple && !rows.length) addRow();
    if (isSimple) any = mode.value === "any";
    [simple.hidden, written.hidden] = [!isSimple, mode.value !== "cel"];
  }

  if (isShown) given.comparisons.forEach(addRow);
  if (isShown) cel.value = "";
  switchMode();
  const asShown = when && isShown && fromRows();

  function read() {
    if (mode.value === "always") return undefined;
    if (mode.value !== "cel") return fromRows() === asShown ? when : fromRows();
    return checkedValue(cel, (text) => {
      if (!text.trim()) throw new Error("Write the expression, or choose On every call.");
      return text === when ? when : text.trim();
    });
  }

  return { element: h("div.comparisons", field("Applies", mode), simple, written), read };
}

/** A text box would change a value that is empty, or has a line break or a space at an end. */
function fitsFields({ subject, test, values }, subjects) {
  const kind = subjects.find(({ cel }) => cel === subject)?.kind ?? kindOf(values[0]);
  const isPlain = (value) => kind !== "text" || /^\S(.*\S)?$/.test(JSON.parse(value));
  return TESTS[test].kinds.includes(kind) && values.every((value) => kindOf(value) === kind && isPlain(value));
}

/**
 * @param {import("./conditions.js").Comparison | undefined} given
 * @param {import("./conditions.js").Subject[]} known
 */
function comparisonRow(given, known, limits, remove) {
  const isKnown = !given || known.some(({ cel }) => cel === given.subject);
  const subjects = isKnown
    ? known
    : [...known, { cel: given.subject, label: labelOf(given.subject), kind: kindOf(given.values[0]) }];
  const labels = subjects.map(({ cel, label }) => [cel, label]);
  const subject = select(labels, given?.subject, { onchange: () => showTests() });
  const test = h("select", { onchange: () => showValue(value.values()) });
  const holder = h("div.comparison-value");
  const chosen = () => subjects[subject.selectedIndex];
  let value;

  function showTests(initial) {
    const fitting = Object.entries(TESTS).filter(([, { kinds }]) => kinds.includes(chosen().kind));
    put(
      test,
      fitting.map(([name, { words }]) => h("option", { value: name, selected: name === initial?.test }, words)),
    );
    showValue(initial?.values ?? []);
  }

  function showValue(values) {
    value = valueFields(chosen(), test.value, values, limits);
    put(holder, value.elements);
  }

  showTests(given);
  const drop = h("button.small", { type: "button", "aria-label": "Remove this condition", onclick: remove }, "Remove");
  return {
    element: h("div.comparison", { role: "group" }, field("Value of", subject), field("Test", test), holder, drop),
    focus: () => subject.focus(),
    isComplete: () => value.values().length > 0,
    read: () => ({ subject: subject.value, test: test.value, values: checkedValue(value.control, value.parse) }),
  };
}

/** `parse` gives the literals or throws. `values` gives them too, or none if the field is unfinished. */
function valueFields(subject, test, given, limits) {
  const { kind, choices } = subject;
  const fields = kind === "number" ? numberFields(given, limits) : otherFields(kind, choices, test, given);
  const values = () => {
    try {
      return fields.parse(fields.control.value);
    } catch {
      return [];
    }
  };
  return { ...fields, values };
}

function numberFields([given = ""], limits) {
  const variable = isVariable(given) ? given : "";
  const control = h("input", { value: variable ? "" : given, inputmode: "decimal", autocomplete: "off" });
  const variables = new Set([...limits.map((name) => `vars${member(name)}`), ...(variable ? [variable] : [])]);
  const options = [["", "A number"], ...[...variables].map((cel) => [cel, `The variable ${namesIn(cel)[0]}`])];
  const source = select(options, variable, { onchange: () => show() });
  const number = field("Number", control);
  const show = () => {
    number.hidden = Boolean(source.value);
  };
  show();
  return {
    elements: [variables.size > 0 && field("Compare with", source), number],
    control,
    parse: (text) => [source.value || numberLiteral(text)],
  };
}

function otherFields(kind, choices, test, given) {
  if (kind === "switch") {
    const control = select(Object.entries({ true: "yes", false: "no" }), given[0]);
    return { elements: field("Yes or no", control), control, parse: (literal) => [literal] };
  }
  const texts = given.map((literal) => JSON.parse(literal));
  const parse = (typed) => {
    const lines = typed.split("\n").flatMap((line) => line.trim() || []);
    if (!lines.length) throw new Error("Write the text to compare with.");
    return lines.map(quoted);
  };
  if (choices && ["is", "not"].includes(test)) {
    const offered = [...new Set([...choices, ...texts.slice(0, 1)])].map((each) => [each, each]);
    const control = select(offered, texts[0]);
    return { elements: field("Text", control), control, parse: (choice) => [quoted(choice)] };
  }
  const { many } = TESTS[test];
  const control = many ? h("textarea", { rows: 3 }, texts.join("\n")) : h("input", { value: texts[0] });
  const help = choices ? `It can be ${choices.join(", ")}.` : "Capital letters count.";
  return { elements: field(many ? "Texts, one a line" : "Text", control, help), control, parse };
}
