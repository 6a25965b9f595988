// The rows of a list, and how they take in newer items without disturbing the person who is using them.
import { h } from "../lib/dom.js";
import { same } from "../lib/json.js";

const FOCUSABLE = "a[href], button, summary, input, select, textarea";

const hasDraft = (element) =>
  [...element.querySelectorAll("input:not([type=checkbox], [type=radio]), textarea")].some(
    (box) => box.value !== box.defaultValue,
  );
const isInUse = (element) =>
  hasDraft(element) || Boolean(element.querySelector("details[open], button[aria-disabled=true]"));

class Row {
  isGone = false;

  constructor(item, make) {
    const made = make(item);
    this.item = item;
    this.drawn = item;
    this.make = make;
    this.live = made instanceof Element ? null : made;
    this.element = this.live?.element ?? made;
  }

  /** A plain row is drawn again, unless that would lose something. `force` is for an item that was read on its own. */
  show(item, force = false) {
    this.item = item;
    if (same(item, this.drawn) && (force || !this.isGone)) return;
    if (!force) this.setGone(false);
    if (!this.live && !force && isInUse(this.element)) return;
    this.drawn = item;
    if (this.live) this.live.update(item);
    else this.#redraw();
  }

  setGone(isGone) {
    this.isGone = isGone;
    if (!this.live?.gone) this.element.classList.toggle("gone", isGone);
    else if (isGone) this.live.gone();
  }

  #redraw() {
    const old = this.element;
    const hadFocus = old.contains(document.activeElement);
    const focused = [...old.querySelectorAll(FOCUSABLE)].indexOf(document.activeElement);
    const label = document.activeElement?.textContent;
    this.element = this.make(this.item);
    this.element.classList.toggle("gone", this.isGone);
    old.replaceWith(this.element);
    if (!hadFocus) return;
    // If the focus moved to a button with another meaning, a second Enter would press that one.
    const twin = this.element.querySelectorAll(FOCUSABLE)[focused];
    const keepsMeaning = twin && (twin.tagName !== "BUTTON" || twin.textContent === label);
    if (!keepsMeaning) this.element.tabIndex = -1;
    (keepsMeaning ? twin : this.element).focus({ preventScroll: true });
  }
}

export class Rows {
  /** @type {Map<string, Row>} The rows on the screen, in its order. */
  #shown = new Map();
  /** @type {Map<string, Row>} Rows that were taken off the screen while they had a draft. */
  #drafts = new Map();
  /** The items that the server last listed, in its order. They reach a little beyond the screen's. */
  #listed = new Map();

  constructor(make, key, isCards) {
    this.make = make;
    this.key = key;
    this.element = h(isCards ? "div.stack" : "ul.rows");
    // A row that was open could not be drawn again, so it catches up when it is closed.
    const catchUp = () => {
      for (const row of this.#shown.values()) if (!row.isGone) row.show(row.item);
    };
    this.element.addEventListener("toggle", catchUp, { capture: true });
  }

  get size() {
    return this.#shown.size;
  }

  get items() {
    return [...this.#shown.values()].map((row) => row.item);
  }

  get goneCount() {
    return [...this.#shown.values()].filter((row) => row.isGone).length;
  }

  /** Nobody is pointing at the rows, working in them or reading further down, so they may move. */
  get isAtRest() {
    const { element } = this;
    const isTouched = element.matches(":hover, :focus-within") || document.querySelector("dialog[open]");
    return element.isConnected && !isTouched && !isInUse(element) && element.getBoundingClientRect().top >= 0;
  }

  /** How many of these items it takes to reach the last one that is on the screen. */
  reach(items) {
    return items.findLastIndex((item) => this.#shown.has(this.key(item))) + 1;
  }

  /** The listed items that have no row: those that belong among the rows, and those that come after them. */
  get unshown() {
    const items = [...this.#listed.values()];
    const reach = this.reach(items);
    const among = items.slice(0, reach).filter((item) => !this.#shown.has(this.key(item)));
    return { among, after: items.slice(reach) };
  }

  /**
   * Takes in a reading, and moves no row. It returns the items that it didn't list before, and those that have gone.
   * Unless the reading `coversAll` the rows, one that it lacks may only have been pushed out by newer items.
   */
  take(items, coversAll) {
    const added = items.filter((item) => !this.#listed.has(this.key(item)));
    const gone = [];
    this.#listed = new Map(items.map((item) => [this.key(item), item]));
    for (const [key, row] of this.#shown) {
      if (this.#listed.has(key)) row.show(this.#listed.get(key));
      else if (coversAll && !row.isGone) {
        row.setGone(true);
        gone.push(row.item);
      }
    }
    return { added, gone };
  }

  /** Shows an item as its own action returned it. */
  replace(item) {
    this.#shown.get(this.key(item))?.show(item, true);
  }

  /** Returns the new rows' elements. */
  append(items) {
    return items.map((item) => {
      const row = this.#rowFor(item);
      this.#shown.set(this.key(item), row);
      return this.element.appendChild(row.element);
    });
  }

  /** Shows the first `count` listed items, in the server's order, and no others. */
  arrange(count) {
    const before = this.#shown;
    const first = [...this.#listed].slice(0, count);
    this.#shown = new Map(first.map(([key, item]) => [key, before.get(key) ?? this.#rowFor(item)]));
    for (const [key, row] of before) {
      if (this.#shown.has(key)) continue;
      if (hasDraft(row.element)) this.#drafts.set(key, row);
      row.element.remove();
    }
    let next = this.element.firstElementChild;
    for (const { element } of this.#shown.values()) {
      if (element === next) next = next.nextElementSibling;
      else this.element.insertBefore(element, next);
    }
  }

  /** If a change makes a row grow or shrink, the page scrolls so that the row under the pointer stays there. */
  anchored(change) {
    const row = [...this.#shown.values()].find(({ element }) => element.matches(":hover"));
    const top = row?.element.getBoundingClientRect().top;
    change();
    if (row?.element.isConnected) scrollBy(0, row.element.getBoundingClientRect().top - top);
  }

  #rowFor(item) {
    const row = this.#drafts.get(this.key(item)) ?? new Row(item, this.make);
    if (this.#drafts.delete(this.key(item))) row.show(item);
    return row;
  }
}
