// The frame around every page, and the choice of page from the address.
import { keepChatAlive } from "./chat/presence.js";
import { pending } from "./inbox/pending.js";
import { h } from "./lib/dom.js";
import { may, me, signOut } from "./lib/identity.js";
import { action } from "./ui/controls.js";
import { icon } from "./ui/icons.js";
import { empty, failed, loading } from "./ui/states.js";
import { themeButton } from "./ui/theme.js";

const PAGES = {
  inbox: { title: "Inbox", right: "read", load: () => import("./inbox/page.js") },
  runs: { title: "Runs", right: "read", load: () => import("./runs/page.js") },
  chat: { title: "Chat", right: "run", load: () => import("./chat/page.js") },
  manage: { title: "Manage", right: "read", load: () => import("./manage/page.js") },
};

export async function showShell(app, signal, signedOut) {
  const main = h("main", { tabindex: -1 }, loading());
  const count = h("span.count", { hidden: true });
  const links = Object.entries(PAGES)
    .filter(([, page]) => may(page.right))
    .map(([name, page]) =>
      h("a", { href: `#/${name}`, "data-page": name }, icon(name), page.title, name === "inbox" && count),
    );
  const skip = h("button.skip", { onclick: () => main.focus() }, "Skip to content");
  app.replaceChildren(h("div.shell", skip, sidebar(links, signedOut), main));
  if (!may("read")) {
    main.replaceChildren(
      empty("lock", "This key can't read anything", "It needs one of the roles viewer, approver, runner or admin."),
    );
    return;
  }

  pending.onChange(signal, () => {
    count.hidden = !pending.approvals.length;
    count.replaceChildren(`${pending.approvals.length}${pending.more ? "+" : ""}`, h("span.unseen", " waiting"));
  });
  if (may("run")) keepChatAlive(signal);
  await pending.watch(signal);
  if (signal.aborted) return;

  let page = new AbortController();
  async function route() {
    if (!location.hash.startsWith("#/")) history.replaceState(null, "", `#/${firstPage()}`);
    page.abort();
    page = new AbortController();
    const [path, query] = location.hash.slice(2).split("?");
    const [name, part] = path.split("/");
    for (const link of links) link.ariaCurrent = link.dataset.page === name ? "page" : null;
    await showPage(main, name, { part, query: new URLSearchParams(query), signal: page.signal }, route);
  }
  signal.addEventListener("abort", () => page.abort());
  addEventListener(
    "hashchange",
    () => route().then(() => main.contains(document.activeElement) || main.focus({ preventScroll: true })),
    { signal },
  );
  await route();
}

function firstPage() {
  if (pending.approvals.length) return "inbox";
  return may("run") ? "chat" : may("decide") ? "inbox" : "runs";
}

async function showPage(main, name, place, retry) {
  const page = Object.hasOwn(PAGES, name) && PAGES[name];
  document.title = `${page.title ?? "Not found"} · Perdure`;
  if (!page || !may(page.right)) {
    const why = page ? "Your key's roles don't include it." : "The address may be mistyped.";
    main.replaceChildren(empty("lock", page ? "This page isn't open to you" : "There is no such page", why));
    return;
  }
  main.replaceChildren(loading());
  try {
    const content = await (await page.load()).show(place);
    if (place.signal.aborted) return;
    main.replaceChildren(content);
    scrollTo(0, 0);
  } catch (error) {
    if (!place.signal.aborted) main.replaceChildren(failed(error, retry));
  }
}

function sidebar(links, signedOut) {
  const leave = async () => {
    await signOut();
    signedOut();
  };
  return h(
    "header.sidebar",
    h("div.brand", h("img", { src: "studio/icon.svg", alt: "", width: 26, height: 26 }), "Perdure"),
    h("nav", { "aria-label": "Pages" }, links),
    h(
      "div.account",
      h("div.who", { title: me.roles.join(", ") }, h("strong", me.name), h("span.hint", me.tenant)),
      themeButton(),
      action("button.plain", { "aria-label": "Sign out", title: "Sign out" }, leave, icon("leave")),
    ),
  );
}
