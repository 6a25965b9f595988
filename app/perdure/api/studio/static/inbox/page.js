// The inbox. Cards never change places: a new one joins the end, and a settled one stays until it is cleared.
import { h, put } from "../lib/dom.js";
import { plural } from "../lib/format.js";
import { coalesced } from "../lib/timing.js";
import { action, heading, tabs } from "../ui/controls.js";
import { empty, toast } from "../ui/states.js";
import { ApprovalCard } from "./card.js";
import { historyView } from "./history.js";
import { pending } from "./pending.js";
import { steadily } from "./steady.js";

const TABS = [
  ["#/inbox", "Waiting"],
  ["#/inbox/history", "History"],
];

export async function show({ part, signal }) {
  const isHistory = part === "history";
  return h(
    "div.page.narrow",
    heading("Inbox"),
    tabs("Inbox", TABS, TABS[Number(isHistory)][0]),
    isHistory ? historyView() : await waitingView(signal),
  );
}

async function waitingView(signal) {
  await pending.refresh();
  if (pending.error) throw pending.error;
  const cards = new Map();
  const list = h("div.stack");
  const total = h("p.muted");
  const nothing = empty("check", "Nothing is waiting", "When an agent needs a decision, it appears here by itself.");
  const more = action("button.more", {}, () => pending.widen(), "Show older");
  const clear = h("button.small", { onclick: clearSettled }, "Clear decided");
  let newest = Date.parse(pending.approvals[0]?.created_at ?? 0);

  function clearSettled() {
    for (const [id, card] of cards) if (!card.isPending && cards.delete(id)) card.element.remove();
    steadily(summarise);
  }

  function summarise() {
    const waiting = [...cards.values()].filter((card) => card.isPending).length;
    put(
      total,
      cards.size > 0 &&
        (waiting ? `${plural(waiting, "request")} waiting${pending.more ? ", and more" : ""}` : "All decided"),
    );
    nothing.hidden = cards.size > 0;
    more.hidden = !pending.canWiden;
    clear.hidden = waiting === cards.size;
  }

  function takeIn() {
    for (const approval of pending.approvals) {
      if (cards.has(approval.id)) {
        cards.get(approval.id).update(approval);
        continue;
      }
      cards.set(approval.id, new ApprovalCard(approval));
      list.append(cards.get(approval.id).element);
      if (Date.parse(approval.created_at) <= newest) continue;
      newest = Date.parse(approval.created_at);
      toast(`${approval.agent} needs a decision${cards.size > 1 ? ": it is at the end of the list" : ""}.`);
    }
    summarise();
  }

  const askAfterMissing = coalesced(0, signal, async () => {
    const listed = new Set(pending.approvals.map((approval) => approval.id));
    for (const [id, card] of cards) if (card.isPending && !listed.has(id)) await card.refresh();
    summarise();
  });

  takeIn();
  pending.onChange(signal, () => {
    steadily(takeIn);
    askAfterMissing();
  });
  return [h("div.toolbar", total, clear), list, nothing, more];
}
