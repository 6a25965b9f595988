// Numbers, times and names as people read them.
import { asText } from "./json.js";

/** @type {[string, number][]} */
const UNITS = [
  ["d", 86_400_000],
  ["h", 3_600_000],
  ["min", 60_000],
  ["s", 1000],
];
const MOMENT = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });
const CLOCK = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
const NUMBER = new Intl.NumberFormat();

export const count = (number) => NUMBER.format(number);
export const plural = (number, noun) =>
  `${count(number)} ${number === 1 ? noun : `${noun.replace(/(?<=[^aeiou])y$/, "ie").replace(/(?<=s|ch)$/, "e")}s`}`;
export const moment = (time) => MOMENT.format(new Date(time));
export const clock = (time) => CLOCK.format(new Date(time));
/** @param {Partial<Pick<Api["Usage"], "input_tokens" | "output_tokens">>} usage */
export const tokens = (usage) => (usage?.input_tokens ?? 0) + (usage?.output_tokens ?? 0);
export const sentence = (name) => name.replaceAll("_", " ").replace(/^./, (first) => first.toUpperCase());
export const either = (names) => new Intl.ListFormat("en", { type: "disjunction" }).format(names);

export function duration(ms) {
  if (ms < 1000) return `${Math.max(0, Math.round(ms))} ms`;
  if (ms < 60_000) return `${(ms / 1000).toFixed(1)} s`;
  const index = UNITS.findIndex(([, size]) => ms >= size);
  const [[unit, size], [next, nextSize]] = UNITS.slice(index);
  const rest = Math.floor((ms % size) / nextSize);
  return `${Math.floor(ms / size)} ${unit}${rest ? ` ${rest} ${next}` : ""}`;
}

export function roughly(ms) {
  const [unit, size] = UNITS.find(([, each]) => ms >= each) ?? UNITS.at(-1);
  return `${Math.floor(ms / size)} ${unit}`;
}

export function ago(time) {
  const ms = Date.now() - Date.parse(time);
  return ms < 60_000 ? "just now" : `${roughly(ms)} ago`;
}

export function dollars(amount) {
  const value = Number(amount);
  if (value > 0 && value < 0.0001) return "<$0.0001";
  const digits = value > 0 && value < 0.1 ? 4 : 2;
  return `$${value.toLocaleString(undefined, { minimumFractionDigits: digits, maximumFractionDigits: digits })}`;
}

/**
 * A call with no known price is never shown as free.
 * @param {{ cost_usd?: number | string } & Partial<Pick<Api["Usage"], "unpriced_calls">>} usage
 */
export function cost(usage) {
  if (!usage.unpriced_calls) return dollars(usage.cost_usd ?? 0);
  return Number(usage.cost_usd) ? `≥ ${dollars(usage.cost_usd)}` : "Unpriced";
}

export function oneLine(value, limit = 200) {
  const text = (typeof value === "string" ? value : JSON.stringify(value ?? null))
    .slice(0, limit * 2)
    .replace(/\s+/g, " ");
  return text.length > limit ? `${text.slice(0, limit)}…` : text;
}

/** A call's arguments in a line, for a row that opens to show them exactly. */
export const argumentsLine = (given) =>
  typeof given === "object" && given
    ? oneLine(
        Object.values(given)
          .map((value) => oneLine(value))
          .join(", "),
      )
    : oneLine(given ?? "");

/** The words of a run's input, which may be content parts. */
export const inputText = (input) =>
  Array.isArray(input) ? input.flatMap((part) => (part.type === "text" ? [part.text] : [])).join("\n") : asText(input);
