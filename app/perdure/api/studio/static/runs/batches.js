// Retrying or cancelling every run that matches the list's filters: the preview, and each batch's progress.
import { get, post } from "../lib/api.js";
import { h, put } from "../lib/dom.js";
import { count, moment, plural, sentence } from "../lib/format.js";
import { may } from "../lib/identity.js";
import { asText, isObject } from "../lib/json.js";
import { changed } from "../lib/live.js";
import { action, badge, form, heading } from "../ui/controls.js";
import { openDialog } from "../ui/dialog.js";
import { list } from "../ui/list.js";
import { empty, notice } from "../ui/states.js";
import { when } from "../ui/values.js";

export const BATCHES = "#/runs/-/batches";
const RECENT = 10;
const WORDS = {
  retry: {
    verb: "Retry",
    done: "retried",
    eligible: "has failed or been cancelled",
    others: "not failed or cancelled",
    effect:
      "Each goes on from its last finished step. One that can't be resumed is skipped, and no approval is settled.",
  },
  cancel: {
    verb: "Cancel",
    done: "cancelled",
    eligible: "is still under way",
    others: "already ended",
    effect:
      "Each stops with its sub-agents, and its approvals are withdrawn. What it has done stays done, unless its agent rolls back on a cancel.",
  },
};
const FILTERS = {
  q: "words",
  since: "started after",
  until: "started before",
  user_id: "user",
  session_id: "session",
  app_id: "app",
};
const SKIPPED = {
  no_longer_matches: "no longer matched",
  ended_later: "ended after the batch began",
  session_moved_on: "whose session has moved on",
  session_busy: "whose session is busy",
};

function filterTags(filter) {
  const pairs = Object.entries(filter ?? {}).flatMap(([name, value]) => {
    if (isObject(value)) return Object.entries(value).map(([key, each]) => [`${name}.${key}`, asText(each)]);
    return [[FILTERS[name] ?? name.replaceAll("_", " "), ["since", "until"].includes(name) ? moment(value) : value]];
  });
  return h(
    "p.tags",
    pairs.map(([name, value]) => h("span.tag", `${name}: ${value}`)),
  );
}

/**
 * @param {Api["BatchRequest"]["action"]} what
 * @param {Api["RunFilter"]} filter
 */
export async function askForBatch(what, filter) {
  const { verb, done, eligible, effect } = WORDS[what];
  const title = `${verb} all that match`;
  const goBack = h("button", { type: "button", onclick: () => dialog.close() }, "Go back");
  const preview = Object.keys(filter).length ? await post("batches", { action: what, filter, dry_run: true }) : null;
  const submit = async () => {
    // Runs that were started after the preview were not among those that the person agreed to.
    const until =
      filter.until && Date.parse(filter.until) < Date.parse(preview.created_at) ? filter.until : preview.created_at;
    await post("batches", { action: what, filter: { ...filter, until } });
    changed("batches");
    dialog.close();
  };
  const others = preview && preview.matched - preview.eligible;
  const content = !preview
    ? [h("p", `Search or filter first, so that the list has only the runs that you want ${done}.`)]
    : [
        filterTags(preview.filter),
        h(
          "p",
          h(
            "strong",
            preview.eligible
              ? `Up to ${plural(preview.eligible, "run")} will be ${done}.`
              : `No run that matches ${eligible}.`,
          ),
          preview.eligible > 0 && others > 0 && ` Left alone: ${count(others)} ${WORDS[what].others}.`,
        ),
        preview.eligible > 0 && h("p.muted", effect),
      ];
  const go =
    preview?.eligible > 0 &&
    h(what === "cancel" ? "button.danger" : "button.primary", `${verb} ${plural(preview.eligible, "run")}`);
  const dialog = openDialog(title, form({ submit }, content, h("div.buttons", go, goBack)));
}

/** @param {Api["Batch"]} first */
function batchRow(first) {
  const [status, progress, counts, problem] = [h("span"), h("progress"), h("p", { role: "status" }), h("div")];
  const stop = action("button.small", {}, stopIt, "Stop the batch");
  const { verb, done } = WORDS[first.action];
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
    count: (text, number) => `${text} ${number === 1 ? "batch" : "batches"}`,
    changes: ["batches"],
    row: batchRow,
    none: () => empty("runs", "No batches yet", "Filter the list of runs, and then retry or cancel all that match."),
  });
  const trail = h(
    "nav.trail",
    { "aria-label": "Breadcrumb" },
    h("a", { href: "#/runs" }, "Runs"),
    h("span", "Batches"),
  );
  return h("div.page", trail, heading("Batches"), batches.element);
}
