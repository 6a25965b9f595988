// The waterfall's time axis. Drawn true, three days of waiting would leave no room for the work around them.

const SHORTEST_CAP_MS = 2000;
const TIMES_THE_USUAL = 4;

/** `at(time)` is between 0 and 1 for any of these times. */
export function timeScale(times) {
  const points = [...new Set(times)].sort((one, other) => one - other);
  const gaps = points.slice(1).map((time, index) => time - points[index]);
  const usual = gaps.toSorted((one, other) => one - other)[Math.floor((gaps.length - 1) * 0.8)] ?? 0;
  const cap = Math.max(SHORTEST_CAP_MS, usual * TIMES_THE_USUAL);
  const places = new Map([[points[0], 0]]);
  let length = 0;
  gaps.forEach((gap, index) => {
    length += Math.min(gap, cap);
    places.set(points[index + 1], length);
  });
  return { at: (time) => places.get(time) / (length || 1), isShortened: gaps.some((gap) => gap > cap) };
}
