// Days and periods. A day is a key such as "2026-03-01", and a period in the URL is `since` and `until`.

const DAY_MS = 86_400_000;

export const PRESETS = [["today", "Today"], ["7d", "Last 7 days"], ["30d", "Last 30 days"], ["90d", "Last 90 days"], ["365d", "Last year"]];

export const localDay = (time) => new Date(time - new Date(time).getTimezoneOffset() * 60_000).toISOString().slice(0, 10);
export const today = () => localDay(Date.now());
export const addDays = (day, count) => new Date(Date.parse(day) + count * DAY_MS).toISOString().slice(0, 10);
export const dayCount = (first, last) => (Date.parse(last) - Date.parse(first)) / DAY_MS + 1;
export const daysFrom = (first, last) => Array.from({ length: dayCount(first, last) }, (_, index) => addDays(first, index));
export const mondayOf = (day) => addDays(day, -((new Date(day).getUTCDay() + 6) % 7));
export const isDay = (text = "") => /^(19|20)\d\d-\d\d-\d\d$/.test(text) && Date.parse(text) > 0;
export const isMonth = (text = "") => isDay(`${text}-01`);

export function addMonths(month, count) {
  const date = new Date(`${month}-01`);
  date.setUTCMonth(date.getUTCMonth() + count);
  return date.toISOString().slice(0, 7);
}

// Returns the first and the last day of a period. One without a start has the 30 days up to its end.
export function daysOf({ since, until }) {
  let last = today();
  if (isDay(until)) last = until;
  if (isMonth(until)) last = addDays(`${addMonths(until, 1)}-01`, -1);
  let first = addDays(last, 1 - (/^[1-9]\d{0,3}d$/.test(since) ? parseInt(since) : 30));
  if (since === "today") first = today();
  if (isDay(since)) first = since;
  if (isMonth(since)) first = `${since}-01`;
  return first <= last ? [first, last] : [last, first];
}

// Returns the period of the same length that comes just before (-1) or after (1) one.
export function neighbour(period, direction) {
  if (isMonth(period.since) && period.since === period.until) {
    const month = addMonths(period.since, direction);
    return { since: month, until: month };
  }
  const [first, last] = daysOf(period);
  const shift = direction * dayCount(first, last);
  return { since: addDays(first, shift), until: addDays(last, shift) };
}
