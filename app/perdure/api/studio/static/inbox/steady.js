// A tap must land on the button that it was aimed at. Cards keep their size where they can; a set of
// buttons that does move, or has only just appeared, takes no taps for a moment.

const SETTLING_MS = 600;
const timers = new WeakMap();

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

function refuseWhileSettling(event) {
  if (!event.target.closest('[data-decides][aria-disabled="true"]')) return;
  event.preventDefault();
  event.stopPropagation();
}

addEventListener("click", refuseWhileSettling, { capture: true });
