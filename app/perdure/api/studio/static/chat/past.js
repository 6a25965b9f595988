// This person's conversations, the latest first.
import { getAll } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { heading } from "../ui/controls.js";
import { list } from "../ui/list.js";
import { empty } from "../ui/states.js";
import { when } from "../ui/values.js";
import { chatAddress, chatUser } from "./saved.js";

/** @param {Place} place */
export async function pastChats(place) {
  const agents = await getAll("agents");
  const chats = list(place, {
    route: "sessions",
    noun: "chat",
    changes: ["runs"],
    filters: [
      { name: "q", label: "Search", placeholder: "Message or answer" },
      { name: "agent", label: "Agent", options: [["", "Any"], ...agents.map(({ name }) => [name, name])] },
    ],
    query: (values) => ({ ...values, user_id: chatUser() }),
    key: (session) => JSON.stringify([session.app_id, session.session_id]),
    row: (session) =>
      h(
        "li",
        h(
          "a.past-chat",
          { href: chatAddress(session) },
          h("span.clip", { dir: "auto" }, session.title),
          h("span.hint", session.agent, " · ", when(session.updated_at)),
        ),
      ),
    none: (_, isFiltered) =>
      isFiltered
        ? empty("search", "No chats match", "Search finds whole words.")
        : empty("chat", "No chats yet", "Each one appears here with its first message."),
  });
  const trail = h(
    "nav.trail",
    { "aria-label": "Breadcrumb" },
    h("a", { href: "#/chat" }, "Chat"),
    h("span", "Past chats"),
  );
  return h("div.page.narrow", trail, heading("Past chats"), chats.element);
}
