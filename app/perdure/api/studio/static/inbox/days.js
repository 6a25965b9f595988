// Days as a date field has them, such as 2031-08-17, in the browser's time zone.

/** The moment at which a day begins, or the day that is `later` days after it. */
export function startOf(day, later = 0) {
  const start = new Date(`${day}T00:00`);
  start.setDate(start.getDate() + later);
  return start.toISOString();
}

export function dayOf(time) {
  const moment = new Date(time);
  return new Date(moment.getTime() - moment.getTimezoneOffset() * 60_000).toISOString().slice(0, 10);
}
