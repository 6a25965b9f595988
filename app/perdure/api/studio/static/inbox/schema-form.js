// Fields for a tool's arguments, from its JSON Schema. A field that nobody touches gives back its exact value.
import { h } from "../lib/dom.js";
import { asText, isObject, LargeNumber, own, parse, same } from "../lib/json.js";
import { field, select } from "../ui/controls.js";
import { exactText } from "../ui/values.js";

/** `read()` gives the arguments as they stand, or throws an error that names the field at fault. */
export function schemaForm(schema, values, root = schema) {
  const properties = schema?.properties ?? {};
  const fields = [...new Set([...Object.keys(properties), ...Object.keys(values)])].map((name) => {
    const isRequired = schema?.required?.includes(name);
    return [name, member(name, resolved(own(properties, name), root), own(values, name), isRequired, root)];
  });
  return {
    elements: fields.map(([, each]) => each.element),
    read() {
      const read = new Map(fields.map(([name, each]) => [name, each.read()]));
      const names = new Set([...Object.keys(values), ...read.keys()]); // in the order that they came
      return Object.fromEntries(
        [...names].map((name) => [name, read.get(name)]).filter(([, value]) => value !== undefined),
      );
    },
  };
}

/** Follows a reference, and sees through "this or null". */
export function resolved(schema, root) {
  const options = schema?.anyOf?.filter((option) => option.type !== "null");
  const types = [schema?.type].flat();
  const chosen = options?.length === 1 ? options[0] : schema;
  const target = chosen?.$ref?.split("/").slice(1).reduce(own, root);
  const merged = { ...target, ...chosen, ...schema };
  const named = [merged.type].flat().filter((type) => type !== "null");
  return {
    ...merged,
    type: named.length === 1 ? named[0] : undefined,
    isNullable: types.includes("null") || options?.length < schema?.anyOf?.length,
  };
}

function member(name, schema, value, isRequired, root) {
  if (schema.properties && isObject(value)) {
    const inner = schemaForm(schema, value, root);
    return { element: h("fieldset", h("legend", exactText(name)), inner.elements), read: inner.read };
  }
  const { control, convert, help } = editor(schema, value);
  const untouched = control.value;
  const read = () => {
    control.ariaInvalid = null;
    if (control.value === untouched) return value;
    if (control.value === "" && schema.isNullable) return null;
    if (control.value === "" && !isRequired && schema.type !== "string") return undefined;
    try {
      return convert(control.value);
    } catch {
      control.ariaInvalid = "true";
      throw new Error(`${name}: ${help}`);
    }
  };
  return {
    element: field([exactText(name), !isRequired && h("span.hint", " optional")], control, schema.description),
    read,
  };
}

function editor(schema, value) {
  const isBlank = value == null;
  const options = schema.enum ?? (schema.type === "boolean" ? [true, false] : null);
  if (options) {
    const chosen = options.findIndex((option) => same(option, value));
    const listed = options.map((option, index) => [String(index), asText(option)]);
    return {
      control: select(chosen < 0 ? [["", ""], ...listed] : listed, String(chosen)),
      convert: (index) => options[index],
    };
  }
  if (schema.type === "number" || schema.type === "integer") {
    const control = h("input", { value: isBlank ? "" : String(value), inputmode: "decimal", autocomplete: "off" });
    return { control, convert: number, help: "write a number like 1250.5, with no commas or units" };
  }
  if (schema.type === "string" || (!schema.type && typeof value === "string")) {
    const text = isBlank ? "" : asText(value);
    return {
      control: /[\r\n]|.{70}/.test(text)
        ? h("textarea", { rows: 4 }, text)
        : h("input", { value: text, autocomplete: "off" }),
      convert: String,
    };
  }
  const control = h(
    "textarea.code",
    { rows: 4, spellcheck: "false" },
    value === undefined ? "" : JSON.stringify(value, null, 2),
  );
  return { control, convert: parse, help: "this is not valid JSON" };
}

/** "1,250" is refused: it is a thousand times more in one country than in the next. */
function number(text) {
  const value = parse(
    text
      .trim()
      .replace(/^\+/, "")
      .replace(/^(-?)\./, "$10.")
      .replace(/\.$/, ""),
  );
  if (typeof value !== "number" && !(value instanceof LargeNumber)) throw new TypeError("Not a number");
  return value;
}
