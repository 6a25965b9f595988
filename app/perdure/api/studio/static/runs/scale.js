// The waterfall's time axis. Work is always drawn to scale. Time in which nothing was at work is drawn shorter
// if it is long, since three days of waiting would leave no room for the work around them.

const SHORTEST_LONG_WAIT_MS = 1000;
const SHARE_OF_THE_WORK = 0.25;

/** `work` has the spans in which something was at work. `at(time)` is between 0 and 1, from `start` to `end`. */
export function timeScale(start, end, work) {
  const stretches = [];
  let reached = start;
  const add = (to, isIdle) => {
    if (to > reached) stretches.push({ from: reached, ms: to - reached, isIdle, place: 0, length: 0 });
    reached = Math.max(reached, to);
  };
  for (const span of work.toSorted((one, other) => one.from - other.from)) {
    add(Math.min(span.from, end), true);
    add(Math.min(span.to ?? end, end), false);
  }
  add(end, true);

  const worked = stretches.reduce((sum, stretch) => sum + (stretch.isIdle ? 0 : stretch.ms), 0);
  const long = Math.max(SHORTEST_LONG_WAIT_MS, worked * SHARE_OF_THE_WORK);
  let total = 0;
  for (const stretch of stretches) {
    stretch.place = total;
    // A longer wait is still drawn longer than a shorter one.
    stretch.length = stretch.isIdle && stretch.ms > long ? long * (1 + Math.log(stretch.ms / long) / 2) : stretch.ms;
    total += stretch.length;
  }
  const at = (time) => {
    const stretch = stretches.findLast((each) => each.from <= time);
    return stretch ? (stretch.place + stretch.length * Math.min(1, (time - stretch.from) / stretch.ms)) / total : 0;
  };
  return { at, isShortened: stretches.some((stretch) => stretch.length < stretch.ms) };
}
