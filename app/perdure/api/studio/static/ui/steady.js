// A click must land on the control that it was aimed at.
// The second click of a double click counts only on the control that took the first. And a bar of buttons with
// `data-decides` takes no click for a moment after it has moved or appeared by itself.

const SETTLING_MS = 600;
const DOUBLE_TAP_MS = 400;
const DOUBLE_TAP_PX = 24;
const CONTROLS = "button, a[href], summary, input[type=checkbox], input[type=radio]";

const timers = new WeakMap();
let isTouch = false;
let last = null;

const positions = () =>
  new Map([...document.querySelectorAll("[data-decides]")].map((bar) => [bar, bar.getBoundingClientRect().top]));

/** Makes a change that the person did not ask for. */
export function steadily(change) {
  const before = positions();
  change();
  for (const [bar, top] of positions()) {
    if (Math.abs(top - before.get(bar)) < 2) continue;
    bar.ariaDisabled = "true";
    clearTimeout(timers.get(bar));
    timers.set(
      bar,
      setTimeout(() => bar.removeAttribute("aria-disabled"), SETTLING_MS),
    );
  }
}

/** Not every phone counts taps in `detail`. */
function isRepeat(event) {
  if (!last) return false;
  const isNear = Math.hypot(event.clientX - last.x, event.clientY - last.y) < DOUBLE_TAP_PX;
  return event.detail > 1 || (isTouch && isNear && event.timeStamp - last.at < DOUBLE_TAP_MS);
}

/** A second click would undo a switch, and a button whose label has changed now does something else. */
function isStray(event) {
  if (!event.detail || !event.isTrusted) return false; // it came from the keyboard or a script
  const control = event.target.closest(CONTROLS);
  const label = control?.textContent;
  if (isRepeat(event) && control && !control.labels?.length)
    return control !== last.control || label !== last.label || control.role === "switch";
  last = { control, label, x: event.clientX, y: event.clientY, at: event.timeStamp };
  return false;
}

function refuseStrayClick(event) {
  if (!isStray(event) && !event.target.closest('[data-decides][aria-disabled="true"]')) return;
  event.preventDefault();
  event.stopImmediatePropagation();
}

function notePointer(event) {
  isTouch = event.pointerType === "touch";
}

addEventListener("pointerdown", notePointer, { capture: true });
addEventListener("click", refuseStrayClick, { capture: true });
