// Who decided what, from the audit trail.
import { address, getAll, path } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { argumentsLine, moment } from "../lib/format.js";
import { asText } from "../lib/json.js";
import { disclosure } from "../ui/controls.js";
import { icon } from "../ui/icons.js";
import { list } from "../ui/list.js";
import { outcomeBadge } from "../ui/outcome.js";
import { empty } from "../ui/states.js";
import { changesView, exactText, labelled, valueView, when } from "../ui/values.js";
import { startOf } from "./days.js";
import { storyView } from "./progress.js";

/** @type {Filter[]} */
const FILTERS = [
  { name: "q", label: "Search", placeholder: "Any word" },
  {
    name: "show",
    label: "Show",
    initial: "ended",
    options: [
      ["ended", "Outcomes"],
      ["approval.decided", "Decided"],
      ["approval.expired", "Expired"],
      ["approval.cancelled", "Withdrawn"],
      ["approval.commented", "Comments"],
      ["tool.finished", "Calls' results"],
      ["all", "Everything"],
    ],
  },
  { name: "person", label: "Person", more: true },
  { name: "tool_contains", label: "Tool", more: true },
  { name: "from", label: "From", type: "date", more: true },
  { name: "to", label: "To", type: "date", more: true },
  {
    name: "order",
    label: "Order",
    initial: "newest",
    more: true,
    options: [
      ["newest", "Newest first"],
      ["oldest", "Oldest first"],
    ],
  },
];
/** @type {["csv" | "jsonl", string][]} */
const FORMATS = [
  ["csv", "CSV"],
  ["jsonl", "JSON Lines"],
];

/** @param {Place} place */
export function historyView(place) {
  const exports = FORMATS.map(([, name]) =>
    h("a.button.small", { download: true, "aria-label": `Export as ${name}` }, icon("download"), name),
  );
  return list(place, {
    route: "audit",
    noun: "record",
    changes: ["audit"],
    filters: FILTERS,
    query: ({ q, show = "ended", from, to, ...rest }) => ({
      ...rest,
      contains: q,
      settled: show === "ended",
      type: show === "ended" || show === "all" ? null : show,
      since: from && startOf(from),
      until: to && startOf(to, 1),
    }),
    onLoad(_, query) {
      for (const [index, [format]] of FORMATS.entries())
        exports[index].href = address("audit/export", { ...query, format });
    },
    tools: [h("div.buttons", exports)],
    row,
    none: (_, isFiltered) =>
      isFiltered
        ? empty("search", "Nothing matches", "Try fewer words, or show everything.")
        : empty("clock", "Nothing has been decided yet", "Each request, vote and outcome is kept here."),
  });
}

/**
 * What an entry's `content` may have. It differs by the entry's type.
 * @typedef {Partial<Api["Approval"] & { text: string, result: string }>} Content
 * @param {Api["AuditEntry"]} entry
 * @returns {Content}
 */
const contentOf = (entry) => entry.content ?? {};

/** @param {Api["AuditEntry"]} entry */
function row(entry) {
  const { kind, summary, arguments: given } = contentOf(entry);
  const subject = kind === "input" ? entry.agent : (entry.tool ?? entry.agent);
  const heading = [
    outcomeBadge(entry.outcome),
    h("span.clip", subject && h("strong", subject), " ", h("span.muted", exactText(summary ?? argumentsLine(given)))),
    h("span.hint", when(entry.created_at)),
    entry.outcome.text && h("span.told", exactText(entry.outcome.text)),
  ];
  return h(
    "li",
    disclosure("details.entry", heading, () => details(entry)),
  );
}

/** @param {Api["AuditEntry"]} entry */
async function details(entry) {
  const { approval_id, root_id } = entry;
  const link = root_id && [" · ", h("a", { href: path`#/runs/${root_id}` }, "View run")];
  const body = approval_id
    ? wholeStory(await getAll("audit", { approval_id, order: "oldest" }))
    : entry.content && valueView(withoutWords(entry.content));
  return h("div.stack", body, h("p.hint", moment(entry.created_at), link));
}

/** The row already shows them. */
const withoutWords = (content) => Object.fromEntries(Object.entries(content).filter(([name]) => name !== "outcome"));

/** @param {Api["AuditEntry"][]} entries */
function wholeStory(entries) {
  const asked = entries.map(contentOf).filter((content) => content.kind && content.arguments);
  const [first, last] = [asked[0], asked.at(-1)];
  const lines = entries.map((entry) => {
    const { message, text, result, reason } = contentOf(entry);
    const hasReason = entry.type === "approval.requested" || entry.type === "approval.reassigned";
    // A call that a person rejected or answered has their own words as its result.
    const isOwnResult = ["finished", "failed"].includes(entry.outcome.code);
    const quote = message ?? text ?? (isOwnResult ? result : hasReason ? reason : null);
    return { at: entry.created_at, text: entry.action, quote: quote == null ? null : asText(quote) };
  });
  return [
    first?.kind === "input"
      ? labelled("Question", valueView(first.arguments.value))
      : first && labelled("Arguments", h("div.arguments", changesView(first.arguments, last.arguments))),
    labelled("What happened", storyView(lines)),
  ];
}
