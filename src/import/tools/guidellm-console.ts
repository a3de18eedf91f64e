/**
 * The tables that GuideLLM prints, from 0.4 on. Each has three header rows, in which `||` carries a cell on over
 * the next column, and then a row for each benchmark. Its ITL is TPOT, and its TPOT includes TTFT.
 */
import { omit, zip } from "es-toolkit";
import { splitLines } from "../../io/read-text.js";
import type { Parsed, Reading, StatedRun } from "../stated-run.js";
import { keyNamed, toolRun } from "./fields.js";
import { type Figure, printedNumber, runsOfFigures } from "./figures.js";
import { loadOfStrategy } from "./guidellm.js";

const NAMES = {
  duration_s: "Timings Dur Sec",
  succeeded_requests: "Requests Comp Tot",
  failed_requests: "Requests Err Tot",
  unfinished_requests: "Requests Inc Tot",
  served_tokens: "Input Tokens Comp Tot",
  unfinished_tokens: "Input Tokens Inc Tot",
  failed_tokens: "Input Tokens Err Tot",
  nominal_input_len: "Input Tok Per Req Mdn",
  nominal_output_len: "Output Tok Per Req Mdn",
  in_flight: "Requests Concurrency Mdn",
  request_throughput: "Requests Per Sec Mean",
  output_tok_s: "Output Tokens Per Sec Mean",
  total_tok_s: "Total Tokens Per Sec Mean",
};
const LATENCIES = { e2e: "Request Latency Sec", ttft: "TTFT ms", tpot: "ITL ms" };

function figureOf(header: string, cell: string, place: string): Figure[] {
  const [, name = "", statistic] = /^(.*) (Mean|Mdn|p\d+)$/.exec(header) ?? [];
  const latency = keyNamed(name, LATENCIES);
  const key = latency
    ? `${latency}_${statistic?.replace("Mdn", "p50").toLowerCase()}_ms`
    : keyNamed(header, NAMES);
  return key ? [[key, printedNumber(cell, latency === "e2e" ? 1000 : 1), place]] : [];
}

export function readGuidellmConsole(text: string, reading: Reading): Parsed | undefined {
  if (!/\| *Benchmark *\| *Request Latency *\|\|/.test(text)) return undefined;
  /** By row of the tables, and the strategy named there. */
  const figures = new Map<string, Figure[]>();
  let [headers, row]: [string[], number | undefined] = [[], undefined];
  for (const [i, line] of splitLines(text).entries()) {
    const cells = line.split("|").slice(1, -1);
    if (cells.length < 2 || /^=+$/.test(cells[0] ?? "")) [headers, row] = [[], undefined];
    else if (/^-+$/.test(cells[0] ?? "")) row = 0;
    else if (row === undefined) {
      const carried = cells.map((_, k) =>
        cells
          .slice(0, k + 1)
          .findLast(Boolean)
          ?.trim(),
      );
      headers = carried.map((word, k) => `${headers[k] ?? ""} ${word}`.trim());
    } else {
      const name = `${row++} ${cells[0]?.trim()}`;
      const found = zip(headers, cells).flatMap(([header, cell]) =>
        figureOf(header, cell, `${reading.path}:${i + 1}`),
      );
      figures.set(name, [...(figures.get(name) ?? []), ...found]);
    }
  }
  const runs = [...figures].flatMap(([name, ofRow]) =>
    runsOfFigures(ofRow).map((run) => loaded(run, name, reading)),
  );
  return { format: "GuideLLM console", runs };
}

function loaded({ values, place }: StatedRun, name: string, reading: Reading): StatedRun {
  const [, type, load] = name.split(/[ @]/);
  if (load === undefined && !/^(?:synchronous|throughput)$/.test(type ?? ""))
    reading.note("the tables do not state each load, so the measured rate or concurrency stands for it");
  const streams = load ?? Math.round(Number(values.in_flight));
  // Some releases count only the prompt tokens of each outcome, and not its requests.
  const requestsIn = (tokens: unknown) =>
    Math.round(Number(tokens) / Number(values.nominal_input_len)) || undefined;
  const hasFailures = values.failed_tokens && values.failed_requests === undefined;
  const stated = {
    succeeded_requests: requestsIn(values.served_tokens),
    unfinished_requests: requestsIn(values.unfinished_tokens),
    ...omit(values, ["in_flight", "served_tokens", "unfinished_tokens", "failed_tokens"]),
    ...loadOfStrategy({ rate: load ?? values.request_throughput, streams }, type),
    doubt: hasFailures
      ? "requests failed, and the tables do not say how many (give GuideLLM's JSON report)"
      : undefined,
  };
  return toolRun(stated, place);
}
