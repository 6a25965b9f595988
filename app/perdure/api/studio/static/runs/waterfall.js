// Steps as bars in time. Only the rows in view exist, so its cost does not grow with the run.
import { h, put, uniqueId } from "../lib/dom.js";
import { duration } from "../lib/format.js";
import { icon } from "../ui/icons.js";
import { outcomeBadge } from "../ui/outcome.js";
import { noteOf } from "./journal.js";
import { isProblem, timeAtWork, timeWaited } from "./rows.js";

/** @typedef {import("./rows.js").Row} Row */

const ROW_PX = 36;
const WINDOW_ROWS = 50;
const SPARE_ROWS = 10;
const ICONS = {
  model: "model",
  tool: "tool",
  node: "runs",
  agent: "agent",
  wait: "clock",
  parallel: "parallel",
  takeover: "alert",
};
const MOVES = { ArrowDown: 1, ArrowUp: -1, PageDown: 15, PageUp: -15, End: Infinity, Home: -Infinity };

export class Waterfall {
  /** @type {Row[]} */
  rows = [];
  #scale = null;
  #isPressed = false;
  #id = uniqueId();
  #held = null;
  #key = null;
  #first = 0;
  #canvas = h("div.canvas", { role: "none" });

  /** `on` has `select(row)`, `open(row)`, `expand(row, isWanted)`, `isExpanded(row)` and `isKept(row)`. */
  constructor(on) {
    this.on = on;
    this.element = h("div.waterfall", { role: "tree", "aria-label": "Steps", tabindex: 0 }, this.#canvas);
    this.element.addEventListener("scroll", () => this.#firstInView() !== this.#first && this.#draw(), {
      passive: true,
    });
    this.element.addEventListener("keydown", (event) => this.#press(event));
    this.element.addEventListener("click", (event) => this.#click(event));
    this.element.addEventListener("pointerdown", () => this.#holdUntilRelease());
  }

  get selected() {
    return this.rows.find((row) => row.key === this.#key);
  }

  show(rows, scale) {
    // A row that is replaced between a press and its release would get no click.
    if (this.#isPressed) {
      this.#held = [rows, scale];
      return;
    }
    this.#held = null;
    this.rows = rows;
    this.#scale = scale;
    this.#canvas.style.height = `${rows.length * ROW_PX}px`;
    this.#draw();
  }

  select(index) {
    const { element } = this;
    this.#key = this.rows[index].key;
    if (element.clientHeight)
      element.scrollTop = Math.min(
        index * ROW_PX,
        Math.max(element.scrollTop, (index + 1) * ROW_PX - element.clientHeight),
      );
    this.#draw();
    this.on.select(this.rows[index]);
  }

  #holdUntilRelease() {
    const press = new AbortController();
    const release = () => {
      press.abort();
      setTimeout(() => {
        this.#isPressed = false;
        if (this.#held) this.show(this.#held[0], this.#held[1]);
      });
    };
    this.#isPressed = true;
    for (const type of ["pointerup", "pointercancel", "contextmenu"])
      addEventListener(type, release, { signal: press.signal });
  }

  #firstInView() {
    return Math.max(0, (Math.floor(this.element.scrollTop / ROW_PX / SPARE_ROWS) - 1) * SPARE_ROWS);
  }

  #draw() {
    this.#first = this.#firstInView();
    put(
      this.#canvas,
      this.rows
        .slice(this.#first, this.#first + WINDOW_ROWS)
        .map((row, offset) => this.#row(row, this.#first + offset)),
    );
    const active = this.#canvas.querySelector('[aria-selected="true"]');
    if (active) this.element.setAttribute("aria-activedescendant", active.id);
    else this.element.removeAttribute("aria-activedescendant");
  }

  /** @param {Row} row */
  #row(row, index) {
    const bar = (name, { from, to }) =>
      h(`i.${name}`, {
        style: {
          left: `${this.#scale.at(from) * 100}%`,
          width: `${(this.#scale.at(to) - this.#scale.at(from)) * 100}%`,
        },
      });
    const { entry } = row;
    const isAgent = row.kind === "agent";
    const attributes = {
      id: `${this.#id}-${index}`,
      role: "treeitem",
      "aria-level": row.depth + 1,
      "aria-posinset": index + 1,
      "aria-setsize": this.rows.length,
      "aria-selected": String(row.key === this.#key),
      "aria-expanded": isAgent && String(this.on.isExpanded(row)),
      "data-kind": isProblem(row) ? "failed" : row.kind,
      "data-index": index,
      style: { top: `${index * ROW_PX}px`, "--depth": Math.min(row.depth, 6) },
    };
    const hasWaited = timeWaited(row) > 0;
    const work = row.work.length || hasWaited ? row.work : [row];
    const note = entry && !isAgent && noteOf(entry);
    return h(
      "div.step",
      attributes,
      h(
        "span.name",
        h(isAgent ? "span.twist" : "span", icon(isAgent ? "next" : isProblem(row) ? "alert" : ICONS[row.kind])),
        h("span.clip", row.label, note ? h("span.hint", ` ${note}`) : null),
        entry && entry.outcome.code !== "finished" && outcomeBadge(entry.outcome),
      ),
      h(
        "span.track",
        hasWaited && bar("waited", row),
        work.map((span) => bar("bar", span)),
      ),
      h("span.hint", entry && this.on.isKept(row) ? "kept" : timeShown(row)),
    );
  }

  #click(event) {
    const index = event.target.closest(".step")?.dataset.index;
    if (index === undefined) return;
    const row = this.rows[index];
    const isTwist = event.target.closest(".twist");
    this.select(Number(index));
    if (isTwist) this.on.expand(row, !this.on.isExpanded(row));
    else this.on.open(row);
  }

  #press(event) {
    const row = this.selected;
    if (Object.hasOwn(MOVES, event.key) && this.rows.length)
      this.select(Math.min(this.rows.length - 1, Math.max(0, this.rows.indexOf(row) + MOVES[event.key])));
    else if (row?.kind === "agent" && ["ArrowRight", "ArrowLeft"].includes(event.key))
      this.on.expand(row, event.key === "ArrowRight");
    else if (row && ["Enter", " "].includes(event.key)) this.on.open(row);
    else return;
    event.preventDefault();
  }
}

/**
 * A call shows how long it ran, without the time for which it waited.
 * @param {Row} row
 */
function timeShown(row) {
  if (row.work.length) return duration(timeAtWork(row));
  return ["agent", "wait", "parallel"].includes(row.kind) ? duration(row.to - row.from) : "";
}
