// The one list: filters in the address, a count, paging, and live updates that move no row that is in use.
import { getSome } from "../lib/api.js";
import { h, put } from "../lib/dom.js";
import { count, plural } from "../lib/format.js";
import { action } from "./controls.js";
import { filters } from "./filters.js";
import { Rows } from "./rows.js";
import { announce, failed, loading } from "./states.js";
import { steadily } from "./steady.js";

const PAGE_SIZE = 50;
// A reading goes on past the last row, which shows that a missing item has gone, and was not pushed out by new ones.
const MARGIN = 25;
const LEAST_MARGIN = 10;
const MOST_HELD_BACK = 200;

/**
 * @template {ListRoute} R
 * @param {Place} place
 * @param {ListOptions<R>} options
 */
export function list(place, options) {
  const { route, cards } = options;
  const rows = new Rows(options.row, options.key ?? ((item) => /** @type {any} */ (item).id), cards);
  const chosen = filters(place, options.filters ?? [], () => reload().then(() => announce(total.textContent)));
  const total = h("p.muted.total");
  const clear = h("button.small", { hidden: true, onclick: showLatest }, options.clear ?? "Update the list");
  const catchUp = h("button.primary.catch-up", { hidden: true, onclick: showNew });
  const more = action("button.more", { hidden: true }, showMore, "Show more");
  const frame = cards ? rows.element : h("div.card.flush", options.header, rows.element);
  const state = h("div.state", loading());
  const body = h("div.paged", { tabindex: -1 }, state, frame, more);
  frame.hidden = true;

  /** @type {ListPage | null} The last reading. It is null while the filters are newer than the rows. */
  let page = null;
  let query = {};
  let wanted = PAGE_SIZE;
  let isOverrun = false;
  let generation = 0;
  let reading = Promise.resolve();

  /** Readings take turns, so that an older one never replaces a newer. One for earlier filters is dropped. */
  function inTurn(work) {
    const mine = generation;
    const isCurrent = () => mine === generation;
    const turn = reading.then(() => isCurrent() && work(isCurrent));
    reading = turn.catch(() => {});
    return turn;
  }

  async function reload() {
    generation++;
    reading = Promise.resolve();
    page = null;
    wanted = PAGE_SIZE;
    body.ariaBusy = "true";
    await inTurn(load);
  }

  async function load(isCurrent) {
    try {
      const values = chosen.values();
      const given = options.query?.(values) ?? /** @type {any} */ (values);
      options.onLoad?.(values, given);
      const first = await getSome(route, given, wanted + MARGIN);
      if (!isCurrent()) return;
      [page, query] = [first, given];
      steadily(() => {
        rows.take(first.data, false);
        arrange();
      });
    } catch (error) {
      if (!isCurrent()) return;
      put(total);
      put(state, failed(error, reload));
      for (const element of [frame, more, clear, catchUp]) element.hidden = true;
    }
    body.ariaBusy = null;
  }

  /** @param {ListPage} fresh */
  function coversAll(fresh) {
    const reach = rows.reach(fresh.data);
    if (!fresh.next_cursor || !rows.size) return true;
    return reach ? fresh.data.length - reach >= LEAST_MARGIN : fresh.total < page.total;
  }

  /** Reads the list from its start, and brings the rows up to date where they are. It returns the rows that it adds. */
  async function readAgain(isCurrent) {
    const heldBack = isOverrun ? MOST_HELD_BACK : Math.min(rows.unshown.among.length, MOST_HELD_BACK);
    let fresh = await getSome(route, query, wanted + heldBack + MARGIN);
    if (isCurrent() && !coversAll(fresh) && heldBack < MOST_HELD_BACK)
      fresh = await getSome(route, query, wanted + MOST_HELD_BACK + MARGIN);
    if (!isCurrent()) return [];
    const [wasWhole, reach] = [!page.next_cursor, rows.reach(fresh.data)];
    let news = { added: [], gone: [] };
    let appended = [];
    isOverrun = !coversAll(fresh);
    page = fresh;
    steadily(() =>
      rows.anchored(() => {
        news = rows.take(fresh.data, !isOverrun);
        appended = isOverrun ? [] : fillUp();
        if (!cards && rows.isAtRest) arrange();
        else summarise();
      }),
    );
    const arrived = news.added.filter((item) => wasWhole || fresh.data.indexOf(item) < reach);
    if (arrived.length) options.onArrive?.(arrived);
    if (news.gone.length) await options.onGone?.(news.gone);
    return appended;
  }

  /** A row at the end moves no other. While there is room, a new card goes there too, wherever it belongs. */
  function fillUp() {
    const { among, after } = rows.unshown;
    const room = Math.max(wanted - (rows.size - rows.goneCount), 0);
    return rows.append([...after, ...(cards && !page.next_cursor ? among : [])].slice(0, room));
  }

  const refresh = () => inTurn((isCurrent) => (page ? readAgain(isCurrent) : load(isCurrent)));

  async function showMore() {
    wanted = rows.size - rows.goneCount + PAGE_SIZE;
    const [first] = (await refresh()) || [];
    if (isOverrun) return showLatest();
    // The keyboard goes on from the first new row, and not from the end of the new page.
    if (!first?.isConnected) return;
    first.tabIndex = -1;
    first.focus({ preventScroll: true });
  }

  function arrange() {
    isOverrun = false;
    rows.arrange(wanted);
    summarise();
  }

  function showLatest() {
    if (!page) return;
    steadily(arrange);
    body.focus({ preventScroll: true });
  }

  function showNew() {
    showLatest();
    scrollTo(0, 0);
  }

  function summarise() {
    const { among, after } = rows.unshown;
    const number = page.total ?? page.data.length;
    const isExact = page.total === undefined ? !page.next_cursor : page.total_is_exact !== false;
    const text = `${isExact ? "" : "More than "}${plural(number, options.noun)}`;
    put(total, (number > 0 || rows.size > 0) && (options.count?.(text, number) ?? text));
    put(state, !rows.size && none());
    put(catchUp, isOverrun ? "Show the latest" : `Show ${count(among.length)} new`);
    frame.hidden = !rows.size;
    more.hidden = isOverrun || !(after.length || page.next_cursor);
    clear.hidden = !rows.goneCount;
    catchUp.hidden = !among.length && !isOverrun;
  }

  function none() {
    const reset = () => {
      chosen.reset();
      chosen.element.querySelector("input, select").focus();
    };
    const isFiltered = chosen.isFiltered();
    return [options.none(chosen.values(), isFiltered), isFiltered && h("button", { onclick: reset }, "Reset filters")];
  }

  place.keep();
  place.onChange(options.changes ?? [], refresh);
  place.addEventListener("revisit", () => page && steadily(arrange));
  return {
    element: h("div.list", chosen.element, h("div.toolbar", total, clear, options.tools), catchUp, body),
    ready: reload(),
    values: chosen.values,
    setFilters: chosen.set,
    /** @returns {Item<R>[]} */
    items: () => rows.items,
    refresh,
    reload,
    /** Reads the list again and puts it in order, as after the person has removed an item. */
    settle: () => refresh().then(showLatest),
    /** @param {Item<R>} item */
    replace: (item) => steadily(() => rows.replace(item)),
  };
}
