// Usage and cost by day.
import { address, get } from "../lib/api.js";
import { h, put } from "../lib/dom.js";
import { cost, count, dollars, plural, tokens } from "../lib/format.js";
import { figures } from "../ui/controls.js";
import { filters } from "../ui/filters.js";
import { icon } from "../ui/icons.js";
import { empty, failed } from "../ui/states.js";
import { barChart } from "./chart.js";

const DAY_MS = 86_400_000;
const PERIODS = [7, 30, 90].map((days) => [String(days), `Last ${days} days`]);
const compact = new Intl.NumberFormat(undefined, { notation: "compact" }).format;

/** @param {Place} place */
export async function usageView(place) {
  const body = h("div.stack");
  const csv = h("a.button", { download: true }, icon("download"), "CSV");
  const chosen = filters(place, [{ name: "period", label: "Period (UTC)", options: PERIODS, initial: "30" }], reload);
  let latest = 0;

  async function load() {
    const mine = ++latest;
    const length = Number(chosen.values().period);
    if (!Number.isInteger(length) || length < 1 || length > 366) throw new Error("A period has 1 to 366 days.");
    const days = Array.from({ length }, (_, index) =>
      new Date(Date.now() - (length - 1 - index) * DAY_MS).toISOString().slice(0, 10),
    );
    const range = { from: days[0], to: days.at(-1) };
    csv.href = address("usage", { ...range, group_by: ["day", "agent", "model"], format: "csv" });
    const shown = await report(days, range);
    if (mine === latest) redraw(body, shown);
  }

  async function reload() {
    await load().catch((error) => put(body, failed(error, reload)));
  }

  chosen.element.append(csv);
  place.keep();
  place.onChange(["usage"], load);
  await reload();
  return [chosen.element, body];
}

/** The table of days stays open, and keeps the focus. */
function redraw(body, content) {
  const before = body.querySelector("details");
  const hadFocus = before?.contains(document.activeElement);
  put(body, content);
  body.querySelector("details")?.toggleAttribute("open", Boolean(before?.open));
  if (hadFocus) body.querySelector("summary")?.focus({ preventScroll: true });
}

/** @param {{ from: string, to: string }} range */
async function report(days, range) {
  const [daily, byAgent] = await Promise.all([
    get("usage", { ...range, group_by: ["day"] }),
    get("usage", { ...range, group_by: ["agent", "model"] }),
  ]);
  const { total } = daily;
  if (!total.calls)
    return empty("runs", "No usage in this period", "Every model call is counted here, with its tokens and cost.");
  /** @param {(row?: Api["UsageRow"]) => number} measure */
  const series = (measure) => days.map((day) => ({ day, value: measure(daily.data.find((row) => row.day === day)) }));
  return [
    figures([
      ["Cost", cost(total)],
      ["Model calls", count(total.calls)],
      ["Tokens in", count(total.input_tokens)],
      ["Tokens out", count(total.output_tokens)],
    ]),
    total.unpriced_calls > 0 &&
      h("p.hint", `The cost leaves out ${plural(total.unpriced_calls, "call")} with no known price.`),
    h(
      "div.charts",
      barChart(
        "Cost by day",
        series((row) => Number(row?.cost_usd ?? 0)),
        dollars,
        "tool",
      ),
      barChart("Tokens by day", series(tokens), compact, "model"),
    ),
    h(
      "div.card.flush",
      table("Agent and model", byAgent.data, (row) => [row.agent, " ", h("span.hint", row.model)]),
    ),
    h(
      "details",
      h("summary", "Each day, as a table"),
      h(
        "div.card.flush",
        table("Day", daily.data, (row) => row.day),
      ),
    ),
  ];
}

/**
 * @param {Api["UsageRow"][]} rows
 * @param {(row: Api["UsageRow"]) => unknown} label
 */
function table(title, rows, label) {
  const line = (row) =>
    h(
      "tr",
      h("th", { scope: "row" }, label(row)),
      [count(row.calls), count(tokens(row)), cost(row)].map((value) => h("td", value)),
    );
  return h(
    "table.numbers",
    h(
      "thead",
      h(
        "tr",
        [title, "Calls", "Tokens", "Cost"].map((name) => h("th", { scope: "col" }, name)),
      ),
    ),
    h("tbody", rows.map(line)),
  );
}
