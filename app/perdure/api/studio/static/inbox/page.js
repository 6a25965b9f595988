// The inbox: what waits for this person, all that waits, and what has been decided.
import { h } from "../lib/dom.js";
import { may } from "../lib/identity.js";
import { heading, tabs } from "../ui/controls.js";
import { absence } from "./absence.js";
import { historyView } from "./history.js";
import { waitingView } from "./waiting.js";

/** @param {Place} place */
export async function show(place) {
  const links = [
    ...(may("decide") ? [["#/inbox", "For me"]] : []),
    [may("decide") ? "#/inbox/all" : "#/inbox", "All waiting"],
    ["#/inbox/history", "History"],
  ];
  const [current] = links.find(([href]) => href === `#/inbox/${place.part}`) ?? links[0];
  const isMine = may("decide") && current === "#/inbox";
  const view = place.part === "history" ? historyView(place) : waitingView(place, isMine);
  const away = may("decide") ? absence(place) : null;
  // Nothing is shown until all is here, so that the notice of an absence can't push the buttons down.
  await Promise.all([view.ready, away?.ready]);
  return h(
    "div.page.narrow.inbox",
    heading("Inbox", away?.button),
    away?.notices,
    tabs("Inbox", links, current),
    view.element,
  );
}
