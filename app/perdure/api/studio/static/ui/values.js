// JSON laid out for reading, with nothing hidden: what is on the screen is all that is in the value.
import { h } from "../lib/dom.js";
import { ago, moment } from "../lib/format.js";
import { asText, isObject, own, same } from "../lib/json.js";

// Controls, direction marks, zero-width and blank characters, and spaces other than the plain one.
const UNSEEN = /((?:(?![\n ])[\p{Cc}\p{Cf}\p{Cs}\p{Co}\p{Z}\p{Default_Ignorable_Code_Point}\u2800])+)/u;
// These alphabets have letters that pass for Latin ones.
const LOOK_ALIKES = /([\p{sc=Cyrillic}\p{sc=Greek}\p{sc=Armenian}\p{sc=Cherokee}]+)/u;
const LATIN = /\p{sc=Latin}/u;
const READS_AS_ANOTHER_VALUE = /^$|^\s|\s$|^".*"$|^(true|false|null|-?\d+(\.\d+)?(e[+-]?\d+)?)$/is;
const LONG_TEXT = 20_000;
const DEEPEST_LAYOUT = 4;

const codePoint = (character) => `U+${character.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}`;

/** Where a word or an address has Latin letters, those of a similar alphabet are marked. */
function withLookAlikesMarked(text) {
  if (!LOOK_ALIKES.test(text)) return text;
  const marked = (letters) =>
    h("mark.look-alike", { title: `Not Latin letters: ${[...letters].map(codePoint).join(" ")}` }, letters);
  const pieces = (word) => word.split(LOOK_ALIKES).map((piece, index) => (index % 2 ? marked(piece) : piece));
  return text.split(/(\s+)/).flatMap((word) => (LATIN.test(word) ? pieces(word) : word));
}

/** Text, with each character that can't be seen, or that reorders others, replaced by its number. */
export function exactText(text) {
  const pieces = text.split(UNSEEN);
  return h(
    "bdi.exact",
    { dir: "ltr" },
    pieces.flatMap((piece, index) =>
      index % 2
        ? h("mark.invisible", { title: "Invisible characters" }, [...piece].map(codePoint).join(" "))
        : withLookAlikesMarked(piece),
    ),
  );
}

export function valueView(value, depth = 0) {
  if (typeof value === "string") return exactText(READS_AS_ANOTHER_VALUE.test(value) ? `"${value}"` : value);
  const hasMembers = (Array.isArray(value) || isObject(value)) && Object.keys(value).length > 0;
  if (!hasMembers) return h("span.literal", asText(value));
  if (depth > DEEPEST_LAYOUT) return h("pre", exactText(asText(value)));
  if (Array.isArray(value))
    return h(
      "ol.items",
      value.map((item) => h("li", valueView(item, depth + 1))),
    );
  return h(
    "dl.members",
    Object.entries(value).map(([name, item]) =>
      h("div", h("dt", exactText(name)), h("dd", valueView(item, depth + 1))),
    ),
  );
}

/** The members of `now`, each with what it was in `before` if that differs. */
export function changesView(before, now, { changedOnly = false } = {}) {
  const rows = [...new Set([...Object.keys(now), ...Object.keys(before)])].map((name) => {
    const [was, is] = [own(before, name), own(now, name)];
    if (same(was, is)) return !changedOnly && h("div", h("dt", exactText(name)), h("dd", valueView(is, 1)));
    const side = (value) => (value === undefined ? h("em", "not given") : valueView(value, 1));
    return h(
      "div",
      h("dt", exactText(name)),
      h("dd.changed", h("del", h("span.unseen", "was "), side(was)), h("ins", h("span.unseen", "now "), side(is))),
    );
  });
  return h("dl.members", rows);
}

/** A result or a reply, which may run to millions of characters. */
export function longText(value) {
  const text = asText(value);
  const block = h("pre", { tabindex: 0 }, text.slice(0, LONG_TEXT));
  const showAll = () => {
    block.textContent = text;
    rest.remove();
  };
  const rest =
    text.length > LONG_TEXT &&
    h("button.small", { onclick: showAll }, `Show all ${text.length.toLocaleString()} characters`);
  return h("div", block, rest);
}

export const when = (time) => h("time.ago", { datetime: time, title: moment(time) }, ago(time));

/** Without this, a page that is left open would say "just now" for ever. */
export function updateTimes() {
  for (const time of document.querySelectorAll("time.ago")) {
    const text = ago(time.getAttribute("datetime"));
    if (time.textContent !== text) time.textContent = text;
  }
}

export const labelled = (title, content) => h("section.labelled", h("h3", title), content);
