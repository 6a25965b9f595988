// Buttons, fields and forms that are labelled, can't be sent twice, and show their own failures.
import { h, uniqueId } from "../lib/dom.js";
import { sentence } from "../lib/format.js";
import { toast } from "./states.js";

/** `aria-disabled`, since `disabled` would take the keyboard's focus away. */
async function whileBusy(element, work, fail) {
  if (element.ariaDisabled === "true") return;
  element.ariaDisabled = "true";
  try {
    await work();
  } catch (error) {
    fail(error.message);
  } finally {
    element.ariaDisabled = null;
  }
}

export function action(selector, attributes, work, ...content) {
  const button = h(selector, { type: "button", ...attributes, onclick: () => whileBusy(button, work, toast) }, content);
  return button;
}

export function form({ submit, problem = null, ...attributes }, ...content) {
  const alert = h("p.problem", { role: "alert" }, problem);
  const show = (message) => alert.replaceChildren(message);
  const onsubmit = (event) => {
    event.preventDefault();
    show("");
    whileBusy(element.querySelector("button:not([type=button])"), submit, show);
  };
  const element = h("form", { ...attributes, onsubmit }, content, alert);
  return element;
}

export function field(label, control, help) {
  control.id = uniqueId();
  const hint = help && h("p.hint", { id: uniqueId() }, help);
  if (hint) control.setAttribute("aria-describedby", hint.id);
  return h("div.field", h("label", { for: control.id }, label), control, hint || null);
}

/** `options` are pairs of a value and its label. */
export function select(options, chosen, attributes = {}) {
  return h(
    "select",
    attributes,
    options.map(([value, label]) => h("option", { value, selected: value === chosen }, label)),
  );
}

/** `change` gets the wanted state. If it fails, the switch stays as it was. */
export function toggle(label, isOn, change, attributes = {}) {
  const flip = async () => {
    const wanted = button.ariaChecked !== "true";
    await change(wanted);
    button.ariaChecked = String(wanted);
  };
  const button = action(
    "button.switch",
    { role: "switch", "aria-checked": String(isOn), ...attributes },
    flip,
    h("i"),
    label,
  );
  return button;
}

export const badge = (status, label = sentence(status)) => h("span.badge", { "data-status": status }, label);

/** `links` are pairs of an address and its label. */
export const tabs = (label, links, current) =>
  h(
    "nav.tabs",
    { "aria-label": label },
    links.map(([href, text]) => h("a", { href, "aria-current": href === current && "page" }, text)),
  );

export const heading = (title, ...extras) => h("div.heading", h("h1", title), extras);

export const figures = (pairs) =>
  h(
    "dl.figures",
    pairs.map(([label, value]) => h("div", h("dt", label), h("dd", value))),
  );

/** Content that is made when it is first opened. */
export function disclosure(selector, summary, make) {
  const body = h("div.disclosed");
  const fill = async () => {
    if (!details.open || body.dataset.filled) return;
    body.replaceChildren(h("p.hint", "Loading…"));
    try {
      body.replaceChildren(await make());
      body.dataset.filled = "yes";
    } catch (error) {
      body.replaceChildren(h("p.problem", error.message));
    }
  };
  const details = h(selector, { ontoggle: fill }, h("summary", summary), body);
  details.refill = () => {
    delete body.dataset.filled;
    fill();
  };
  return details;
}
