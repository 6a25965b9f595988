// The frame around every page.
import { keepChatAlive } from "./chat/presence.js";
import { get } from "./lib/api.js";
import { h } from "./lib/dom.js";
import { count } from "./lib/format.js";
import { may, me } from "./lib/identity.js";
import { changed, followChanges, onChange } from "./lib/live.js";
import { repeat } from "./lib/timing.js";
import { PAGES } from "./pages.js";
import { isOpenToMe, startRouter } from "./router.js";
import { action } from "./ui/controls.js";
import { icon } from "./ui/icons.js";
import { lossNotice } from "./ui/loss.js";
import { empty, loading, showOutage } from "./ui/states.js";
import { steadily } from "./ui/steady.js";
import { themeButton } from "./ui/theme.js";
import { updateTimes } from "./ui/values.js";

const TIMES_MS = 20_000;

export async function showShell(app, signal, signOut) {
  const main = h("main", { tabindex: -1 }, loading());
  const waiting = h("span.count", { hidden: true });
  const links = Object.entries(PAGES)
    .filter(([, page]) => isOpenToMe(page))
    .map(([name, page]) =>
      h(
        "a",
        { href: `#/${name}`, "data-page": name },
        icon(page.icon ?? name),
        page.title,
        name === "inbox" && waiting,
      ),
    );
  const skip = h("button.skip", { onclick: () => main.focus() }, "Skip to content");
  app.replaceChildren(h("div.shell", skip, sidebar(links, signOut), main));
  if (!may("read")) {
    main.replaceChildren(
      empty("lock", "This key can't read anything", "It needs one of the roles viewer, approver, runner or admin."),
    );
    return;
  }

  async function countWaiting() {
    const { total, total_is_exact } = await get("approvals", { status: "pending", limit: 1 });
    waiting.hidden = !total;
    waiting.replaceChildren(`${count(total)}${total_is_exact ? "" : "+"}`, h("span.unseen", " waiting"));
  }

  function firstPage() {
    if (!waiting.hidden) return "inbox";
    return may("run") ? "chat" : may("decide") ? "inbox" : "runs";
  }

  if (may("run")) keepChatAlive(signal);
  repeat(TIMES_MS, signal, () => steadily(updateTimes));
  onChange(["approvals"], signal, countWaiting);
  await followChanges(signal, showOutage);
  if (signal.aborted) return;
  app.prepend(lossNotice(signal));
  await countWaiting().catch(() => changed("approvals")); // that tries again until it works
  if (signal.aborted) return;
  await startRouter(main, signal, firstPage, (name) => {
    for (const link of links) link.ariaCurrent = link.dataset.page === name ? "page" : null;
  });
}

function sidebar(links, signOut) {
  return h(
    "header.sidebar",
    h("div.brand", h("img", { src: "studio/icon.svg", alt: "", width: 26, height: 26 }), "Perdure"),
    h("nav", { "aria-label": "Pages" }, links),
    h(
      "div.account",
      h("div.who", { title: me.roles.join(", ") }, h("strong", me.name), h("span.hint", me.tenant)),
      themeButton(),
      action("button.plain", { "aria-label": "Sign out", title: "Sign out" }, signOut, icon("leave")),
    ),
  );
}
