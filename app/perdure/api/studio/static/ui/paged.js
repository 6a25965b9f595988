// @ts-nocheck
// A list from the API, a page at a time, with its empty, loading and failed states.
import { get } from "../lib/api.js";
import { h, put } from "../lib/dom.js";
import { action } from "./controls.js";
import { failed, loading } from "./states.js";

const PAGE_SIZE = 50;

/** `row` makes an item's `li`, and `none` what stands for no items. `load(query)` starts the list afresh. */
export function pagedList(route, { row, none, header }) {
  const element = h("div.paged");
  let latest = 0;

  async function load(query = {}) {
    const mine = ++latest;
    const list = h("ul.rows");
    let cursor = null;
    const more = action("button.more", {}, next, "Show more");

    async function next() {
      const page = await get(route, { ...query, limit: PAGE_SIZE, cursor });
      list.append(...page.data.map(row));
      cursor = page.next_cursor;
      more.hidden = !cursor;
    }

    if (!element.firstChild) put(element, loading());
    element.ariaBusy = "true";
    const shown = await next().then(
      () => (list.firstChild ? [h("div.card.flush", header, list), more] : none(query)),
      (error) => failed(error, () => load(query)),
    );
    if (mine !== latest) return;
    put(element, shown);
    element.ariaBusy = null;
  }
  return { element, load };
}

/** Calls `changed` with the named controls' values, once typing pauses. */
export function filters(changed, ...fields) {
  let timer;
  const apply = (event) => {
    if (event.type === "submit") event.preventDefault();
    clearTimeout(timer);
    timer = setTimeout(() => element.isConnected && changed(values()), event.target.tagName === "INPUT" ? 250 : 0);
  };
  const element = h("form.filters", { role: "search", oninput: apply, onsubmit: apply }, fields);
  const values = () =>
    Object.fromEntries(
      [...new FormData(element)].map(([name, value]) => [name, value.trim()]).filter(([, value]) => value),
    );
  return { element, values };
}
