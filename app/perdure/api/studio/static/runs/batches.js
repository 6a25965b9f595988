// Batches, each with its progress: those under way above the list of runs, and all of them on their own page.
import { get, post } from "../lib/api.js";
import { h, put } from "../lib/dom.js";
import { count, moment, plural, sentence } from "../lib/format.js";
import { may } from "../lib/identity.js";
import { asText, isObject } from "../lib/json.js";
import { action, badge, heading } from "../ui/controls.js";
import { list } from "../ui/list.js";
import { empty, notice } from "../ui/states.js";
import { when } from "../ui/values.js";

export const BATCHES = "#/runs/-/batches";
const RECENT = 10;
export const VERBS = { retry: { verb: "Retry", done: "retried" }, cancel: { verb: "Cancel", done: "cancelled" } };
const FILTERS = {
  q: "words",
  since: "started after",
  until: "started before",
  user_id: "user",
  session_id: "session",
  app_id: "app",
};
const SKIPPED = {
  no_longer_matches: "that no longer matched",
  ended_later: "that ended too late to be counted",
  session_moved_on: "whose session has moved on",
  session_busy: "whose session is busy",
  not_resumable: "with too many steps",
};

export function filterTags(filter) {
  const pairs = Object.entries(filter ?? {}).flatMap(([name, value]) => {
    if (isObject(value)) return Object.entries(value).map(([key, each]) => [`${name}.${key}`, asText(each)]);
    return [[FILTERS[name] ?? name.replaceAll("_", " "), ["since", "until"].includes(name) ? moment(value) : value]];
  });
  return h(
    "p.tags",
    pairs.map(([name, value]) => h("span.tag", `${name}: ${value}`)),
  );
}

/** @param {Api["Batch"]} first */
function batchRow(first) {
  const [status, progress, counts, problem] = [h("span"), h("progress"), h("p", { role: "status" }), h("div")];
  const stop = action("button.small", {}, stopIt, "Stop the batch");
  const { verb, done } = VERBS[first.action];
  const element = h(
    "li.batch",
    h(
      "header",
      h("strong", `${verb} all`),
      status,
      h("span.hint", `by ${first.created_by}, `, when(first.created_at)),
      stop,
    ),
    filterTags(first.filter),
    progress,
    counts,
    problem,
  );

  async function stopIt() {
    update(await post("batches/{batch_id}/cancel", undefined, { params: { batch_id: first.id } }));
  }

  /** @param {Api["Batch"]} batch */
  function update(batch) {
    const why = Object.entries(batch.skipped_for).map(
      ([code, runs]) => `${count(runs)} ${SKIPPED[code] ?? code.replaceAll("_", " ")}`,
    );
    const text = `${count(batch.done)} of ${plural(batch.matched, "run")} ${done}.${why.length ? ` Skipped: ${why.join(", ")}.` : ""}`;
    if (counts.textContent !== text) counts.textContent = text;
    put(status, badge(batch.status, batch.status === "cancelled" ? "Stopped" : sentence(batch.status)));
    put(problem, batch.problem && notice(batch.status === "failed" ? "danger" : "warning", batch.problem));
    Object.assign(progress, { max: batch.matched || 1, value: batch.done + batch.skipped, ariaLabel: "Progress" });
    progress.hidden = Boolean(batch.finished_at);
    stop.hidden = Boolean(batch.finished_at) || !may("run");
  }

  update(first);
  return { element, update };
}

/**
 * The batches that are under way, and those that have ended since the page was opened.
 * @param {Place} place
 */
export async function currentBatches(place) {
  const rows = new Map();
  const shown = h("ul.rows");
  const element = h("section.card.flush", { "aria-label": "Batches under way", hidden: true }, shown);
  const read = async () => (await get("batches", { limit: RECENT })).data;
  const atFirst = await read();
  const past = new Set(atFirst.filter((batch) => batch.finished_at).map((batch) => batch.id));

  /** @param {Api["Batch"][]} batches */
  function show(batches) {
    for (const batch of batches.toReversed().filter(({ id }) => !past.has(id))) {
      if (!rows.has(batch.id)) shown.prepend(rows.set(batch.id, batchRow(batch)).get(batch.id).element);
      rows.get(batch.id).update(batch);
      element.hidden = false;
    }
  }

  show(atFirst);
  place.onChange(["batches"], async () => show(await read()));
  return element;
}

/** @param {Place} place */
export function batchesView(place) {
  const batches = list(place, {
    route: "batches",
    noun: "batch",
    changes: ["batches"],
    filters: [
      { name: "q", label: "Search", placeholder: "Person or filter" },
      {
        name: "action",
        label: "Action",
        options: [["", "Any"], ...Object.entries(VERBS).map(([name, { verb }]) => [name, verb])],
      },
    ],
    row: batchRow,
    none: (_, isFiltered) =>
      isFiltered
        ? empty(
            "search",
            "No batches match",
            "A batch that has ended no longer has the words, session or metadata that it looked for.",
          )
        : empty("runs", "No batches yet", "Filter the list of runs, and then retry or cancel all that match."),
  });
  const trail = h(
    "nav.trail",
    { "aria-label": "Breadcrumb" },
    h("a", { href: "#/runs" }, "Runs"),
    h("span", "Batches"),
  );
  return h("div.page", trail, heading("Batches"), batches.element);
}
