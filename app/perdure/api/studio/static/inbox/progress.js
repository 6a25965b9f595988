// How far an approval has come: its stages, and what people have done and said.
import { h } from "../lib/dom.js";
import { either, moment } from "../lib/format.js";
import { exactText, when } from "../ui/values.js";

const STATES = { met: "Done", open: "Now", upcoming: "Next", unmet: "Not met" };

/**
 * One gate with no name has no stages to show, and the approval's outcome says all about it.
 * @param {Api["Approval"]} approval
 */
export function stagesView({ progress, can_vote }) {
  if (progress.length < 2 && !progress[0]?.name && !progress[0]?.escalates_at) return null;
  const named = progress.flatMap((gate) => gate.users);
  const standIns = can_vote.users.filter((name) => !named.includes(name));
  return h(
    "ol.stages",
    { "aria-label": "Who must approve" },
    progress.map((gate) => {
      const whom = [...gate.users, ...gate.roles.map((role) => `the role ${role}`)];
      const votes = `${gate.approved_by.length} of ${gate.quorum}`;
      const details = [
        gate.status === "met" ? gate.approved_by.join(", ") : `${votes} from ${either(whom) || "any approver"}`,
        gate.status === "open" && standIns.length > 0 && `${either(standIns)} can stand in`,
        gate.escalates_at && `more people are asked on ${moment(gate.escalates_at)}`,
      ];
      return h(
        "li",
        { "data-status": gate.status },
        h("span.state", STATES[gate.status]),
        h("span", h("strong", gate.name ?? `Stage ${gate.stage}`), " ", exactText(details.filter(Boolean).join(" · "))),
      );
    }),
  );
}

/** @param {{ at: string, text: string, quote?: string | null, voided?: boolean }[]} lines */
export const storyView = (lines) =>
  h(
    "ol.story",
    lines.map(({ at, text, quote, voided }) =>
      h(
        "li",
        h("p", exactText(text), " ", h("span.hint", voided && "This vote no longer counts. ", when(at))),
        quote && h("blockquote", exactText(quote)),
      ),
    ),
  );
