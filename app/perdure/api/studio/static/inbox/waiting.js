// The approvals that wait. A card never changes its place, and a decided one stays until it is cleared.
import { getAll } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { plural } from "../lib/format.js";
import { same } from "../lib/json.js";
import { repeat } from "../lib/timing.js";
import { list } from "../ui/list.js";
import { announce, empty } from "../ui/states.js";
import { steadily } from "../ui/steady.js";
import { ApprovalCard } from "./card.js";

const IDS_AT_ONCE = 100;
const CLOCK_MS = 30_000;
/** @type {Filter[]} */
const FILTERS = [
  { name: "q", label: "Search", placeholder: "Any word" },
  {
    name: "order",
    label: "Order",
    initial: "newest",
    options: [
      ["newest", "Newest first"],
      ["oldest", "Oldest first"],
    ],
  },
  {
    name: "kind",
    label: "Kind",
    more: true,
    options: [
      ["", "Any"],
      ["tool_call", "Calls to approve"],
      ["input", "Questions"],
      ["unknown_outcome", "Unknown outcomes"],
      ["repeated_write", "Repeated writes"],
      ["changed_tool", "Changed tools"],
    ],
  },
  { name: "tool_contains", label: "Tool", more: true },
  { name: "agent_contains", label: "Agent", more: true },
];

/**
 * @param {Place} place
 * @param {boolean} isMine Only those on which the person can vote now.
 */
export function waitingView(place, isMine) {
  /** @type {Map<string, ApprovalCard>} */
  const cards = new Map();
  /** @type {Set<string>} These have left the list, and their cards are still on the screen. */
  const left = new Set();

  /** @param {Api["Approval"]} approval */
  function row(approval) {
    const card = new ApprovalCard(approval);
    cards.set(approval.id, card);
    left.delete(approval.id);
    const update = (fresh) => {
      left.delete(approval.id);
      card.update(fresh);
    };
    return { element: card.element, update, gone: () => left.add(approval.id) };
  }

  function forgetCleared() {
    const onScreen = new Set(waiting.items().map((approval) => approval.id));
    for (const id of cards.keys()) if (!onScreen.has(id) && left.delete(id)) cards.delete(id);
  }

  /** A card takes in its own vote. If the database then loses that, the list reads as before and tells it nothing. */
  function correctCards() {
    steadily(() => {
      for (const listed of waiting.items()) {
        const card = cards.get(listed.id);
        if (!left.has(listed.id) && !same(listed, card.approval)) card.update(listed);
      }
    });
  }

  /** One that has left may still be pending, as after this person's vote, so it is followed until it ends. */
  async function readThoseThatLeft() {
    forgetCleared();
    const open = [...left].filter((id) => cards.get(id).isPending);
    while (open.length) {
      const ids = open.splice(0, IDS_AT_ONCE);
      const found = new Map((await getAll("approvals", { ids: ids.join(",") })).map((each) => [each.id, each]));
      steadily(() => {
        for (const id of ids) found.has(id) ? cards.get(id)?.update(found.get(id)) : cards.get(id)?.vanish();
      });
    }
  }

  const waiting = list(place, {
    route: "approvals",
    noun: "request",
    count: (text) => `${text} waiting${isMine ? " for you" : ""}`,
    filters: FILTERS,
    query: ({ q, ...rest }) => ({ ...rest, contains: q, status: /** @type {const} */ ("pending"), mine: isMine }),
    cards: true,
    clear: isMine ? "Clear those that are done" : "Clear decided",
    row,
    none: (_, isFiltered) => (isFiltered ? empty("search", "Nothing matches", "Try fewer words.") : nothing(isMine)),
    onArrive: (items) => announce(`${plural(items.length, "new request")}.`),
  });
  place.onChange(["approvals", "approvers"], async () => {
    await waiting.refresh();
    correctCards();
    await readThoseThatLeft();
  });
  repeat(CLOCK_MS, place.signal, async () => {
    for (const card of cards.values()) card.showTimes();
  });
  return waiting;
}

function nothing(isMine) {
  if (!isMine)
    return empty("check", "Nothing is waiting", "When an agent needs a decision, it appears here by itself.");
  const others = h("a", { href: "#/inbox/all" }, "waits for others");
  return empty("check", "Nothing is waiting for you", "New requests appear here by themselves. See what ", others, ".");
}
