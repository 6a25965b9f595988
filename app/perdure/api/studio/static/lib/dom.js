// Builds elements. A string is always a text node, so nothing that passes through here can be markup.

/**
 * `h("a.quiet", { href }, "text", child, [more])`. Null and false children and attributes are left out.
 * @template {string} S
 * @param {S} selector
 * @returns {ElementOf<S>}
 */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  return fill(document.createElement(tag), classes, rest);
}

export function svg(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), classes, rest);
}

/** Replaces an element's children, taking them as `h` does. */
export function put(element, ...children) {
  element.replaceChildren();
  return append(element, children);
}

let ids = 0;
export const uniqueId = () => `id-${++ids}`;

const isAbsent = (value) => value == null || value === false;

function fill(element, classes, rest) {
  if (classes.length) element.classList.add(...classes);
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (isAbsent(value)) continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") for (const each of Object.entries(value)) element.style.setProperty(...each);
    else element.setAttribute(name, value === true ? "" : value);
  }
  return append(element, rest);
}

function append(element, children) {
  for (const child of children.flat(Infinity)) if (!isAbsent(child)) element.append(child);
  return element;
}
