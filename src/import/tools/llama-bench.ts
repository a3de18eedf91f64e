/**
 * llama-bench's and llama-benchy's results. A run takes two rows of their tables: `pp` is the speed of reading the
 * prompt, and `tg` that of writing the reply.
 */
import { at, listIn, numberIn, textIn } from "../../io/json.js";
import { type Parsed, type Reading, withoutAbsent } from "../stated-run.js";
import { ignoring } from "../tables/columns.js";
import type { Entry } from "../tables/json-tables.js";
import { runsOfTable } from "../tables/rows.js";
import type { Table } from "../tables/table.js";
import { printedNumber } from "./figures.js";

/** `tg32 @ d4096 (c2)`: 32 tokens, after 4,096 of context, at concurrency 2. */
const TEST = /^(pp|tg) ?(\d+)(?: @ d(\d+))?(?: \(c(\d+)\))?$/;
const NO_SETTINGS = /t[/_]s|_ts_|^test|^size$|^params$|^backend$|ttfr|est_ppt|ttft/;

export function readLlamaBenchTable(table: Table, reading: Reading): Parsed | undefined {
  const columnOf = (name: RegExp) => table.headers.findIndex((header) => name.test(header));
  const [test = -1, speed = -1, ttft = -1] = [/^test(?:_name)?$/, /^t[/_]s/, /^e2e_ttft/].map(columnOf);
  const rows = table.rows.flatMap((row) => {
    const [, phase, ...numbers] = TEST.exec(String(row.cells[test])) ?? [];
    const [tokens = 0, depth = 0, concurrency = 1] = numbers.map((text) => (text ? Number(text) : undefined));
    return phase ? [{ ...row, phase, tokens, depth, concurrency }] : [];
  });
  const replies = rows.flatMap((reply, i) => (reply.phase === "tg" ? [{ reply, prompt: rows[i - 1] }] : []));
  if (speed < 0 || replies.length === 0) return undefined;
  const ignored = ignoring(table.headers.filter((header) => NO_SETTINGS.test(header)));
  const settings = runsOfTable(
    { ...table, headers: [...table.headers, "concurrency"], rows: replies.map(({ reply }) => reply) },
    { ...reading, columns: { ...ignored, ...reading.columns } },
  );
  const runs = replies.map(({ reply, prompt }, i) => {
    const own = prompt?.phase === "pp" && prompt.depth === reply.depth ? prompt : undefined;
    const values = withoutAbsent({
      ...settings[i]?.values,
      input_len: own && own.tokens + own.depth,
      output_len: reply.tokens,
      concurrency: reply.concurrency,
      output_tok_s: printedNumber(reply.cells[speed]),
      ttft_mean_ms: printedNumber(own?.cells[ttft]),
    });
    return { values, extras: settings[i]?.extras, place: reply.place };
  });
  return { format: "llama-bench", runs };
}

/** Its own `latency_ms` is the network's round trip. */
export function readLlamaBenchyJson({ record, place }: Entry): Parsed | undefined {
  const benchmarks = listIn(record, "benchmarks");
  if (numberIn(benchmarks[0], "prompt_size") === undefined) return undefined;
  const runs = benchmarks.flatMap((benchmark, i) => {
    const get = (...keys: string[]) => numberIn(benchmark, ...keys);
    if (at(benchmark, "is_context_prefill_phase")) return [];
    const values = withoutAbsent({
      model: textIn(record, "model"),
      input_len: (get("prompt_size") ?? 0) + (get("context_size") ?? 0),
      prefix_len: record.prefix_caching_enabled ? get("context_size") : undefined,
      output_len: get("response_size"),
      concurrency: get("concurrency"),
      output_tok_s: get("tg_throughput", "mean"),
      tok_s_per_user: get("tg_req_throughput", "mean"),
      ttft_mean_ms: get("e2e_ttft", "mean"),
    });
    return [{ values, place: `${place} entry ${i + 1}` }];
  });
  return { format: "llama-benchy", runs };
}
