/** A trace's times: numbers in any unit, or dates as logs and spreadsheets write them. */
import { InputError } from "../../domain/errors.js";

const CLOCK =
  /(?:^|[T\s])(\d{1,2}):(\d\d)(?::(\d\d(?:[.,]\d+)?))?\s*([ap]m)?\s*(?:z|utc|gmt)?(?:([+-])(\d\d):?(\d\d)?)?$/i;
const NUMERIC_DAY = /^(\d{1,4})[-/.](\d{1,2})[-/.](\d{1,4})$/;

/** Makes a reader of dates, in ms. A date with no zone is taken as UTC, so that no gap depends on this machine. */
export function dateReader(): (text: string, place: () => string) => number {
  let known = { day: "", ms: 0 };
  let first: string | undefined;
  return (text, place) => {
    const clock = CLOCK.exec(text);
    if (!clock) return Number.NaN;
    const [, hour, minute, second = "0", half, sign, zoneHours = 0, zoneMinutes = 0] = clock;
    const day = text.slice(0, clock.index).replace(/,$/, "");
    if (day !== known.day) {
      first ??= day;
      known = { day, ms: dayMs(day, first, place) };
    }
    const hours = half ? (Number(hour) % 12) + (/p/i.test(half) ? 12 : 0) : Number(hour);
    const zone = (sign === "-" ? -1 : 1) * (Number(zoneHours) * 60 + Number(zoneMinutes));
    return known.ms + (hours * 60 + Number(minute) - zone) * 60_000 + Number(second.replace(",", ".")) * 1000;
  };
}

/** The day as day-first and as month-first. A form that is impossible is NaN. */
function readingsOf(day: string): [number, number] {
  const [, a = "", b = "", c = ""] = NUMERIC_DAY.exec(day) ?? [];
  const utc = (year: string, month: string, date: string) =>
    Number(month) > 12 || Number(date) > 31
      ? Number.NaN
      : Date.UTC(Number(year.padStart(4, "20")), Number(month) - 1, Number(date));
  if (a === "") return [Date.parse(`${day} UTC`), Number.NaN];
  return a.length === 4
    ? [utc(a, b, c), Number.NaN]
    : [utc(c, b, a), day.includes(".") ? Number.NaN : utc(c, a, b)];
}

/** Time since the first day. Only gaps matter, so the order of day and month matters only once the day changes. */
function dayMs(day: string, first: string, place: () => string): number {
  const [now, start] = [readingsOf(day), readingsOf(first)];
  const gaps = [now[0] - start[0], now[1] - start[1]].filter((gap) => !Number.isNaN(gap));
  const [nearer = Number.NaN, further] = gaps.sort((x, y) => Math.abs(x) - Math.abs(y));
  // Read the wrong way round, the next day is a month away.
  if (further === undefined || further === nearer || 27 * Math.abs(nearer) < Math.abs(further)) return nearer;
  throw new InputError(`${place()}: "${day}" may give the day or the month first; write dates as 2024-01-31`);
}

/** Unix time is told by its size, in seconds down to nanoseconds: any date from 1973 on is above 10⁸ s. */
export function epochUnitMs(time: number): number | undefined {
  return [1e-6, 1e-3, 1, 1000].find((unitMs) => time * unitMs >= 1e11);
}
