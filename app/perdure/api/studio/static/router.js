// Shows the page that the address names. It keeps the last few pages that have lists, with their scroll positions.
import { h } from "./lib/dom.js";
import { may, me } from "./lib/identity.js";
import { Place } from "./lib/place.js";
import { PAGES } from "./pages.js";
import { empty, failed, loading } from "./ui/states.js";
import { updateTimes } from "./ui/values.js";

const MOST_KEPT = 8;
const sheets = new Map();

export const isOpenToMe = (page) => may(page.right) && !(page.wholeTenant && me.user_id);

/** `navigated` gets the name of each page that is shown. */
export function startRouter(main, signal, firstPage, navigated) {
  /** @typedef {{ place: Place, content?: Node, scroll?: number, focus?: Element, title?: string }} Visit */
  /** @type {Visit[]} */
  const kept = [];
  /** @type {Visit} */
  let current = null;

  function leave() {
    if (!current) return;
    if (!current.place.isKept || !current.content) return current.place.close();
    current.place.isShown = false;
    kept.push({ ...current, scroll: scrollY, focus: document.activeElement, title: document.title });
    if (kept.length > MOST_KEPT) kept.shift().place.close();
  }

  async function route() {
    if (!location.hash.startsWith("#/")) history.replaceState(null, "", `#/${firstPage()}`);
    const isBack = Boolean(history.state?.wasVisited);
    history.replaceState({ ...history.state, wasVisited: true }, "");
    leave();
    const index = kept.findLastIndex(({ place }) => place.address === location.hash);
    current = index < 0 ? { place: new Place(location.hash) } : kept.splice(index, 1)[0];
    navigated(current.place.name);
    if (current.content) restore(current, isBack);
    else await open(current);
  }

  /** @param {Visit} visit */
  function restore({ place, content, scroll, focus, title }, isBack) {
    document.title = title;
    main.replaceChildren(content);
    updateTimes();
    scrollTo(0, isBack ? scroll : 0);
    if (isBack && focus instanceof HTMLElement && main.contains(focus)) focus.focus({ preventScroll: true });
    place.resume(isBack);
  }

  /** @param {Visit} visit */
  async function open(visit) {
    const { place } = visit;
    const page = Object.hasOwn(PAGES, place.name) ? PAGES[place.name] : null;
    document.title = `${page?.title ?? "Not found"} · Perdure`;
    if (!page || !isOpenToMe(page)) {
      const why = page ? "Your key doesn't include it." : "The address may be mistyped.";
      main.replaceChildren(empty("lock", page ? "This page isn't open to you" : "There is no such page", why));
      return;
    }
    main.replaceChildren(loading());
    try {
      const [module] = await Promise.all([page.load(), ...(page.styles ?? []).map(loadStyles)]);
      const content = await module.show(place);
      if (place.signal.aborted) return;
      visit.content = content;
      main.replaceChildren(content);
      scrollTo(0, 0);
    } catch (error) {
      if (!place.signal.aborted) main.replaceChildren(failed(error, route));
    }
  }

  async function follow() {
    await route();
    if (!main.contains(document.activeElement)) main.focus({ preventScroll: true });
  }

  history.scrollRestoration = "manual";
  signal.addEventListener("abort", () => {
    for (const visit of [current, ...kept]) visit.place.close();
  });
  addEventListener("hashchange", follow, { signal });
  return route();
}

function loadStyles(name) {
  const load = (resolve, reject) => {
    const onerror = () => {
      sheets.delete(name);
      reject(new Error("The server can't be reached. Check your connection."));
    };
    document.head.append(h("link", { rel: "stylesheet", href: `studio/styles/${name}.css`, onload: resolve, onerror }));
  };
  if (!sheets.has(name)) sheets.set(name, new Promise(load));
  return sheets.get(name);
}
