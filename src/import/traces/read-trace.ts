/** Traces of timed requests: Azure's, Mooncake's, BurstGPT's, and any table of time, input and output tokens. */
import { InputError } from "../../domain/errors.js";
import { counted, formatNumber } from "../../domain/phrases.js";
import type { TimedRequest, Trace } from "../../domain/workload.js";
import { wordsOf } from "../tables/headers.js";
import {
  type DecimalMark,
  decimalMarksOf,
  isMissing,
  MS_PER_UNIT,
  parseQuantity,
} from "../tables/numbers.js";
import { type Fields, type Layout, readRecords } from "./records.js";
import { dateReader, epochUnitMs } from "./timestamps.js";

const MAX_REQUESTS = 10_000_000;
/** Above any model's context. */
const MAX_TOKENS = 100_000_000;
const MOONCAKE_BLOCK_TOKENS = 512;
/** Spreadsheets count days from 1900: these are the years 2009 to 2036. */
const SERIAL_DAYS = { from: 40_000, to: 50_000, ms: 86_400_000 };

/** A count has no decimals, so the mark in `1.024` or `1,024` groups thousands. */
const GROUPED_COUNT = /^[1-9]\d{0,2}[.,](?!000)\d{3}$/;

type Request = { -readonly [Key in keyof TimedRequest]: TimedRequest[Key] };

export async function readTrace(path: string): Promise<{ trace: Trace; warnings: string[] }> {
  const requests: Request[] = [];
  const warnings: string[] = [];
  const skipped = { failed: 0, incomplete: 0, firstIncomplete: 0 };
  const readDate = dateReader();
  let layout: Layout | undefined;
  let mark: DecimalMark = ".";
  let hasDates = false;
  let line = 0;
  const place = () => `${path}:${line}`;
  const refuse = (field: keyof Fields<unknown>, cell: unknown, expected: string) =>
    new InputError(
      `${place()}: ${layout?.headers[field] ?? field} is ${JSON.stringify(cell)?.slice(0, 80)}; give ${expected}`,
    );

  const numberOf = (cell: unknown): number => {
    if (typeof cell !== "string") return typeof cell === "number" ? cell : Number.NaN;
    const quantity = parseQuantity(cell, mark);
    return typeof quantity === "object" && /^(?:tok.*)?$/.test(quantity.unit) ? quantity.value : Number.NaN;
  };
  const tokensOf = (field: "input" | "output", cell: unknown) => {
    const tokens = numberOf(
      typeof cell === "string" && GROUPED_COUNT.test(cell) ? cell.replace(/[.,]/, "") : cell,
    );
    if (tokens >= 0 && tokens <= MAX_TOKENS) return Math.round(tokens);
    throw refuse(field, cell, `a number of tokens from 0 to ${formatNumber(MAX_TOKENS)}`);
  };
  const timeOf = (cell: unknown) => {
    const isDate = typeof cell === "string" && cell.includes(":");
    const time = isDate ? readDate(cell.trim(), place) : numberOf(cell);
    if (requests.length === 0) hasDates = isDate;
    if (Number.isFinite(time) && isDate === hasDates) return time;
    throw refuse("time", cell, "numbers throughout, or times such as 2024-01-31 12:00:00.250");
  };
  const blocksOf = (cell: unknown) => {
    const ids = typeof cell === "string" ? cell.match(/[^\s,;[\]]+/g)?.map(Number) : cell;
    if (ids === undefined || ids === null) return undefined;
    if (Array.isArray(ids) && ids.every((id) => Number.isInteger(id) || /^\d+$/.test(id)))
      return ids.map(Number);
    throw refuse("blocks", cell, "a list of whole numbers");
  };

  await readRecords(path, {
    start(found, sample) {
      layout = found;
      mark = decimalMarkOf(sample, found.separator);
    },
    add({ time, input, output, blocks }, number) {
      line = number;
      if (isAbsent(time) || isAbsent(input) || isAbsent(output)) {
        skipped.incomplete++;
        skipped.firstIncomplete ||= number;
        return;
      }
      const [arrivalMs, inputLen, outputLen] = [
        timeOf(time),
        tokensOf("input", input),
        tokensOf("output", output),
      ];
      const blockIds = blocksOf(blocks);
      if (inputLen === 0 || outputLen === 0) skipped.failed++;
      else
        requests.push(
          blockIds ? { arrivalMs, inputLen, outputLen, blockIds } : { arrivalMs, inputLen, outputLen },
        );
      if (requests.length > MAX_REQUESTS) {
        throw new InputError(
          `${path} is above the limit of ${formatNumber(MAX_REQUESTS)} requests; give a part of it`,
        );
      }
    },
    cutOff: (number) => warnings.push(`${path}:${number}: the last line is cut off, and was left out`),
  });

  if (layout === undefined || requests.length === 0) {
    throw new InputError(`${path} holds no request with tokens in and out; give a trace with at least one`);
  }
  const warn = (text: string, at = "") => warnings.push(`${path}${at}: ${text}`);
  const [failed, incomplete] = [skipped.failed, skipped.incomplete].map((count) => counted(count, "request"));
  if (skipped.failed > 0) warn(`left out ${failed} with zero tokens, which marks a failure`);
  if (skipped.incomplete > 0)
    warn(`left out ${incomplete} with no time or length, from this line on`, `:${skipped.firstIncomplete}`);
  if (requests.some(({ arrivalMs }, i) => arrivalMs < (requests[i - 1]?.arrivalMs ?? arrivalMs))) {
    requests.sort((a, b) => a.arrivalMs - b.arrivalMs);
    warn("the requests were not in order of time, and were sorted");
  }
  const first = requests[0]?.arrivalMs ?? 0;
  const unitMs = hasDates ? 1 : unitMsOf(layout.headers, requests, warn);
  for (const request of requests)
    request.arrivalMs = Math.round((request.arrivalMs - first) * unitMs * 1000) / 1000;
  const blockTokens = blockTokensOf(requests);
  return { trace: blockTokens === undefined ? { requests } : { requests, blockTokens }, warnings };
}

function decimalMarkOf(sample: readonly Fields<string>[], separator: string | undefined): DecimalMark {
  const [shown] = decimalMarksOf(sample.map(({ time }) => time));
  const grouped = sample
    .flatMap(({ input, output }) => [input, output])
    .find((cell) => GROUPED_COUNT.test(cell));
  const hasCommas = separator === ";" && sample.some(({ time }) => time.includes(","));
  return shown ?? ((grouped ? grouped.includes(".") : hasCommas) ? "," : ".");
}

function isAbsent(cell: unknown): boolean {
  return cell === undefined || cell === null || (typeof cell === "string" && isMissing(cell));
}

/** From the header, from the size of a Unix time, or from the layout: Mooncake counts ms, BurstGPT and Bailian seconds. */
function unitMsOf(headers: Fields<string>, requests: Request[], warn: (text: string) => void): number {
  const [first = 0, last = 0] = [requests[0]?.arrivalMs, requests.at(-1)?.arrivalMs];
  const known = MS_PER_UNIT.get(wordsOf(headers.time).at(-1) ?? "") ?? epochUnitMs(first);
  if (known !== undefined) return known;
  const input = wordsOf(headers.input).join(" ");
  if (input === "req tok" || headers.chat !== undefined) return 1000;
  const hasMooncakeKeys = headers.blocks ?? (input === "input length" && /^timestamp$/i.test(headers.time));
  // More than a request in each unit of time would be over 1,000 a second.
  if (hasMooncakeKeys && (last === first || last - first >= requests.length - 1)) return 1;
  const gap = (last - first) / requests.length;
  const isSerial = first > SERIAL_DAYS.from && last < SERIAL_DAYS.to && gap > 0 && gap < 1e-3;
  const unit = isSerial ? "a spreadsheet's days" : "seconds";
  warn(
    `"${headers.time}" has no unit, so ${unit} were assumed; name it timestamp_s or timestamp_ms to say which`,
  );
  return isSerial ? SERIAL_DAYS.ms : 1000;
}

/** Mooncake's 512, unless the ids only fit another power of two. */
function blockTokensOf(requests: readonly Request[]): number | undefined {
  const sample = requests.filter(({ blockIds }) => blockIds?.length).slice(0, 1000);
  const fits = (size: number) =>
    sample.every(({ inputLen, blockIds = [] }) => Math.ceil(inputLen / size) === blockIds.length);
  const sizes = [MOONCAKE_BLOCK_TOKENS, 16, 32, 64, 128, 256, 1024, 2048];
  return sample.length === 0 ? undefined : (sizes.find(fits) ?? MOONCAKE_BLOCK_TOKENS);
}
