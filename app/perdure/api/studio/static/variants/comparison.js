// The base and its variants side by side. Every figure comes with the size of its sample.
import { h } from "../lib/dom.js";
import { count, dollars, duration, plural } from "../lib/format.js";
import { own } from "../lib/json.js";
import { notice } from "../ui/states.js";

/** With fewer than this, no rate is given as a percentage, and no difference is called clear. */
const FEW = 30;
const RATES = [
  ["failed", "Failed", "of the runs that have ended"],
  ["rejected", "Rejected", "of the calls that people decided on"],
  ["edited", "Edited", "of the calls that people decided on"],
];
const PERCENT = new Intl.NumberFormat(undefined, { style: "percent", maximumSignificantDigits: 3 });
const ROUGHLY = new Intl.NumberFormat(undefined, { style: "percent", maximumSignificantDigits: 2 });

const figure = (main, ...hints) => [h("strong", main), hints.map((hint) => hint && h("p.hint", hint))];
const noData = (why) => h("p.hint", why);
const sample = (size, noun) => `From ${size < FEW ? "only " : ""}${plural(size, noun)}`;

/**
 * @param {Api["Rollout"]} rollout
 * @param {Record<string, string[]>} declared The keys that each variant of the config replaces.
 */
export function comparisonView({ agent, variants }, declared, caution) {
  const [base] = variants;
  /** @type {(title: string, help: string, cell: (each: Api["VariantReport"]) => unknown) => HTMLElement} */
  const row = (title, help, cell) =>
    h(
      "tr",
      h("th", { scope: "row" }, title, h("p.hint", help)),
      variants.map((each) => h("td", cell(each))),
    );
  const title = ({ variant }) => {
    const keys = variant && own(declared, variant);
    const about = keys ? `Changes ${keys.join(", ") || "nothing"}` : "No longer in the config";
    return h("th", { scope: "col" }, variant ?? "Base", h("p.hint", variant ? about : `${agent} as it is`));
  };
  const table = h(
    "table.variants",
    h("thead", h("tr", h("td"), variants.map(title))),
    h(
      "tbody",
      row("Weight", "its share of new sessions now", (each) => figure(`${each.weight}%`)),
      row("Runs", "", ({ runs, failed }) =>
        figure(count(runs), runs > failed.of && `${count(runs - failed.of)} not ended`),
      ),
      RATES.map(([key, name, help]) => row(name, help, (each) => rateCell(each[key], each !== base && base[key]))),
      row("Cost of a run", "the mean for ended runs", costCell),
      row("Working time", "the median for completed runs, without waits", timeCell),
    ),
  );
  return [
    caution && notice("warning", caution),
    h("section.card.flush.variants-frame", { tabindex: 0, "aria-label": `The variants of ${agent}` }, table),
    h(
      "p.hint",
      "“Likely” is a 95% interval. A difference is called clear only if the two intervals don't overlap and both ",
      `samples have at least ${FEW}. Runs of one session are alike, so a few long sessions show less than it seems. `,
      "Cost and time have no such test: a few unusual runs can move them.",
    ),
  ];
}

/**
 * @param {Api["Rate"]} rate
 * @param {Api["Rate"] | false} base
 */
function rateCell(rate, base) {
  if (!rate.of) return noData("Nothing to count yet");
  const counted = `${count(rate.count)} of ${count(rate.of)}`;
  const likely = `Likely ${ROUGHLY.format(rate.low)} to ${ROUGHLY.format(rate.high)}`;
  const shown = rate.of < FEW ? figure(counted, likely) : figure(PERCENT.format(rate.rate), counted, likely);
  return [shown, base && verdict(rate, base)];
}

function verdict(rate, base) {
  const say = (tone, words) => h("p.verdict", { "data-tone": tone }, words);
  if (Math.min(rate.of, base.of) < FEW) return say("unclear", "Too few to compare");
  if (rate.low > base.high) return say("worse", "Clearly more than the base");
  if (rate.high < base.low) return say("better", "Clearly less than the base");
  return say("unclear", "No clear difference");
}

/** @param {Api["VariantReport"]} report */
function costCell(report) {
  if (report.cost_usd_per_run == null) return noData("No run has ended");
  if (report.unpriced_calls)
    return figure("Unknown", `No price is known for ${plural(report.unpriced_calls, "model call")}`);
  return figure(dollars(report.cost_usd_per_run), sample(report.failed.of, "run"));
}

/** @param {Api["VariantReport"]} report */
function timeCell({ latency }) {
  if (!latency.runs) return noData("No run has completed");
  const slow = latency.runs >= FEW && `95% within ${duration(latency.p95 * 1000)}`;
  return figure(duration(latency.p50 * 1000), slow, sample(latency.runs, "run"));
}
