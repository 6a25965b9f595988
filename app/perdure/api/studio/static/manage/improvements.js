// Signals drawn from conversations, for someone to accept into a skill or dismiss.
import { path, post } from "../lib/api.js";
import { h, put } from "../lib/dom.js";
import { plural, sentence } from "../lib/format.js";
import { may } from "../lib/identity.js";
import { action, badge, field, select } from "../ui/controls.js";
import { filters, pagedList } from "../ui/paged.js";
import { announce, empty } from "../ui/states.js";
import { exactText, when } from "../ui/values.js";

const VERDICTS = { proposed: ["accept", "dismiss"], accepted: ["withdraw"], dismissed: [] };

export function improvementsView() {
  const none = ({ status }) =>
    empty(
      "model",
      `No ${status} signals`,
      "With improvement on, what people correct in a chat is proposed here when it ends.",
    );
  const list = pagedList("improvements", { row, none });
  const chosen = filters(
    list.load,
    field(
      "Status",
      select(
        Object.keys(VERDICTS).map((status) => [status, sentence(status)]),
        "proposed",
        { name: "status" },
      ),
    ),
  );
  list.load(chosen.values());
  return [
    chosen.element,
    h("p.muted", "An accepted signal joins the prompt of every agent that has its skill."),
    list.element,
  ];
}

function row(first) {
  const item = h("li.item.wrapping", { tabindex: -1 });

  async function judge(verdict) {
    const judged = await post(path`improvements/${first.id}/${verdict}`);
    draw(judged);
    item.focus();
    announce(sentence(judged.status));
  }

  function draw(signal) {
    const verdicts = may("decide") ? VERDICTS[signal.status] : [];
    put(
      item,
      h(
        "div",
        h("p", h("strong", exactText(signal.learning))),
        h("p.muted", signal.context),
        h(
          "p.tags.hint",
          badge(signal.status),
          h("span.tag.skill", signal.skill),
          `${sentence(signal.type)} · seen ${plural(signal.occurrences, "time")} ·`,
          when(signal.created_at),
          signal.decided_by && `· decided by ${signal.decided_by}`,
        ),
      ),
      h(
        "div.buttons",
        verdicts.map((verdict) =>
          action(verdict === "accept" ? "button.primary" : "button", {}, () => judge(verdict), sentence(verdict)),
        ),
      ),
    );
  }

  draw(first);
  return item;
}
