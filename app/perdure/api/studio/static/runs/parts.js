// Pieces that a run's page and its turn in Chat both draw.
import { h, put } from "../lib/dom.js";
import { asText, isObject } from "../lib/json.js";
import { action } from "../ui/controls.js";
import { inputView } from "../ui/media.js";
import { notice } from "../ui/states.js";
import { valueView } from "../ui/values.js";

const drawnFrom = new WeakMap();

/** Redraws the element only if `state` has changed, so that a live update takes nobody's focus or selection. */
export function redraw(element, state, make) {
  const text = asText(state);
  if (drawnFrom.get(element) === text) return;
  drawnFrom.set(element, text);
  const hadFocus = element.contains(document.activeElement);
  put(element, make());
  if (!hadFocus) return;
  element.tabIndex = -1;
  element.focus({ preventScroll: true });
}

/** @param {Api["Run"]} run */
export const requestView = ({ input }) => (isObject(input) ? valueView(input) : inputView(input));

/** @param {import("./live-run.js").LiveRun} live */
export const problemView = (live) =>
  live.problem &&
  notice(
    "warning",
    h("span", `This is not up to date. ${live.problem.message}`),
    action("button.small", {}, () => live.readAgain(), "Load again"),
  );
