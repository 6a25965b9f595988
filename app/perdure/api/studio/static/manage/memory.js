// What is remembered of users.
import { path, post, remove } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { sentence } from "../lib/format.js";
import { may, me } from "../lib/identity.js";
import { action, field, form } from "../ui/controls.js";
import { confirmed, openDialog } from "../ui/dialog.js";
import { list } from "../ui/list.js";
import { empty, toast } from "../ui/states.js";
import { when } from "../ui/values.js";

const KINDS = [
  ["", "Any"],
  ["fact", "Facts"],
  ["summary", "Summaries"],
  ["exchange", "Exchanges"],
];

/** @param {Place} place */
export function memoryView(place) {
  const needsUser = h("p.notice.warning", "These are not searched yet. Name a user to search, or choose one below.");
  const memories = list(place, {
    route: "memories",
    noun: "memory",
    changes: ["memories"],
    filters: [
      { name: "q", label: "Search" },
      ...(me.user_id ? [] : [{ name: "user_id", label: "User" }]),
      { name: "app_id", label: "App" },
      { name: "kind", label: "Kind", options: KINDS },
    ],
    query: ({ q, user_id = me.user_id, app_id, kind }) => ({ q: user_id && q, user_id, app_id, kind }),
    onLoad: (values, query) => needsUser.toggleAttribute("hidden", !values.q || Boolean(query.q)),
    row,
    none: (_, isFiltered) =>
      isFiltered
        ? empty("search", "No memories match", "Write a user, an app and each word in full.")
        : empty(
            "search",
            "No memories here",
            "With memory on in the config, agents keep facts and summaries for each user.",
          ),
    tools: [may("run") && h("button", { onclick: () => addFact(memories.values(), added) }, "Add a fact")],
  });

  /** @param {Api["Memory"]} memory */
  async function added(memory) {
    await memories.reload();
    const isListed = memories.items().some(({ id }) => id === memory.id);
    toast(isListed ? "Added." : "Added. The filters hide it.");
  }

  /** @param {Api["Memory"]} memory */
  function row(memory) {
    const forget = async () => {
      const question = memory.kind === "fact" ? "Forget this, and the summaries that may repeat it?" : "Forget this?";
      if (!(await confirmed(question, memory.text, "Forget"))) return;
      await remove("memories/{memory_id}", { memory_id: memory.id });
      toast("Forgotten.");
      await memories.settle();
    };
    const only = (filter, label) => h("button.link", { onclick: () => memories.setFilters(filter) }, label);
    const about = h(
      "p.tags.hint",
      h("span.tag.skill", sentence(memory.kind)),
      me.user_id ? memory.user_id : only({ user_id: memory.user_id }, memory.user_id),
      memory.app_id && h("span", "in ", only({ app_id: memory.app_id }, memory.app_id)),
      when(memory.created_at),
      memory.run_id && h("a", { href: path`#/runs/${memory.run_id}` }, "View run"),
    );
    return h(
      "li.item",
      h("div", h("p.said", { dir: "auto" }, memory.text), about),
      may("run") && action("button.small", {}, forget, "Forget"),
    );
  }

  memories.element.querySelector(".toolbar").before(needsUser);
  return memories.element;
}

/** @param {Values} filters */
function addFact(filters, added) {
  const user = h("input", { required: true, value: me.user_id ?? filters.user_id, readonly: Boolean(me.user_id) });
  const app = h("input", { value: filters.app_id });
  const text = h("textarea", { required: true, rows: 3, maxlength: 1000 });
  const submit = async () => {
    const memory = await post("memories", {
      user_id: user.value.trim(),
      app_id: app.value.trim() || null,
      text: text.value,
    });
    dialog.close();
    await added(memory);
  };
  const dialog = openDialog(
    "Add a fact",
    form(
      { submit },
      field("User", user),
      field("App", app, "Only this app's runs will recall it. Leave it empty for runs that name no app."),
      field("Fact", text),
      h("button.primary", "Add"),
    ),
  );
  (user.value ? text : user).focus();
}
