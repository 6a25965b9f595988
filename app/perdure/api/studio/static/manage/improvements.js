// Signals drawn from conversations, for someone to accept into a skill or dismiss.
import { get, post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { plural, sentence } from "../lib/format.js";
import { may } from "../lib/identity.js";
import { action, badge } from "../ui/controls.js";
import { list } from "../ui/list.js";
import { announce, empty } from "../ui/states.js";
import { exactText, when } from "../ui/values.js";

/** @typedef {"accept" | "dismiss" | "withdraw"} Verdict */
/** @type {Record<Api["Improvement"]["status"], Verdict[]>} */
const VERDICTS = { proposed: ["accept", "dismiss"], accepted: ["withdraw"], dismissed: ["accept"] };
const STATUSES = [...Object.keys(VERDICTS).map((status) => [status, sentence(status)]), ["", "Any"]];
const MOST_LOOKED_UP = 5;

/** @param {Place} place */
export function improvementsView(place) {
  const signals = list(place, {
    route: "improvements",
    noun: "signal",
    changes: ["improvements"],
    filters: [
      { name: "q", label: "Search", placeholder: "Words or skill" },
      { name: "status", label: "Status", options: STATUSES, initial: "proposed" },
    ],
    query: ({ q, status }) => ({ contains: q, status }),
    row,
    none: ({ q, status }) =>
      q
        ? empty("search", "No signals match", "Try fewer words, or another status.")
        : empty(
            "model",
            status ? `No ${status} signals` : "No signals",
            "With improvement on, what people correct in a chat is proposed here when it ends.",
          ),
    clear: "Clear decided",
    onGone: showVerdicts,
  });

  /**
   * Someone has judged these, so their rows say how.
   * @param {Api["Improvement"][]} gone
   */
  async function showVerdicts(gone) {
    for (const { id } of gone.slice(0, MOST_LOOKED_UP))
      signals.replace(await get("improvements/{improvement_id}", { improvement_id: id }));
  }

  /** @param {Api["Improvement"]} signal */
  function row(signal) {
    /** @param {Verdict} verdict */
    async function judge(verdict) {
      const params = { improvement_id: signal.id };
      const judged = await post(`improvements/{improvement_id}/${verdict}`, undefined, { params });
      signals.replace(judged);
      announce(sentence(judged.status));
    }
    const verdicts = may("decide") ? VERDICTS[signal.status] : [];
    const kind = (verdict) => (verdict === "accept" && signal.status === "proposed" ? "button.primary" : "button");
    return h(
      "li.item.wrapping",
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
          signal.decided_by &&
            `· ${signal.status === "proposed" ? "withdrawn" : signal.status} by ${signal.decided_by}`,
        ),
      ),
      h(
        "div.buttons",
        { "data-decides": true },
        verdicts.map((verdict) => action(kind(verdict), {}, () => judge(verdict), sentence(verdict))),
      ),
    );
  }

  return [h("p.muted", "An accepted signal joins the prompt of every agent that has its skill."), signals.element];
}
