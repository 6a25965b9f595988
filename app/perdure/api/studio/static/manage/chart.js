// A bar for each day.
import { h } from "../lib/dom.js";

const DAY = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", timeZone: "UTC" });
const dayName = (day) => DAY.format(new Date(day));

/** The next round number at or above it. */
function ceiling(value) {
  const power = 10 ** Math.floor(Math.log10(value || 1));
  return [1, 2, 4, 6, 8, 10].map((step) => step * power).find((round) => round >= value);
}

export function barChart(title, points, format, kind) {
  const peak = points.reduce((best, point) => (point.value > best.value ? point : best));
  const top = ceiling(peak.value);
  const reading = (point) => `${dayName(point.day)}: ${format(point.value)}`;
  const summary = peak.value ? `Highest on ${reading(peak)}` : "None counted";
  const readout = h("span.hint", summary);
  const bar = (point) =>
    h(
      "span",
      { onpointerenter: () => readout.replaceChildren(reading(point)) },
      h("i", { style: { height: `${(point.value / top) * 100}%` } }),
    );
  return h(
    "figure.card.chart",
    { "data-kind": kind },
    h("figcaption", h("h2", title), readout),
    h(
      "div.plot",
      { role: "img", "aria-label": `${title}. ${summary}. The table below has each day.` },
      h(
        "div.levels",
        [top, top / 2, 0].map((level) => h("span", format(level))),
      ),
      h("div.bars", points.map(bar)),
      h(
        "div.days",
        [points[0], points[Math.floor(points.length / 2)], points.at(-1)].map((point) => h("span", dayName(point.day))),
      ),
    ),
  );
}
