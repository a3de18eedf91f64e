/** The commands that read results and print what follows from them. */
import { cellNamer } from "../domain/cell.js";
import { counted, formatLoad, formatNumber } from "../domain/phrases.js";
import { columnsOf, loadOf, type Point, roleOf, type Value } from "../domain/point.js";
import { parseSlo } from "../domain/slo.js";
import { readInputs, readQueries } from "../import/read.js";
import { formatPointsCsv } from "../import/tables/write-csv.js";
import { replaceFile } from "../io/write-files.js";
import { textTable } from "../report/render/text-table.js";
import { filterPoints } from "../study/select-points.js";
import type { Flags } from "./options.js";
import {
  harmlessLines,
  print,
  printAside,
  printJson,
  printWarnings,
  refuseOverwritingInput,
} from "./output.js";
import { studyOf } from "./study-flags.js";

const MOST_ROWS = 200;

export async function importCommand(paths: readonly string[], flags: Flags): Promise<void> {
  const study = await studyOf(flags, paths);
  const inputs = await readInputs(study.measurements ?? [], { ...study, maxRuns: Number.POSITIVE_INFINITY });
  const { warnings, notes, files, ablation, interference } = inputs;
  const points = filterPoints(inputs.measurements, study).map(({ point }) => point);
  const { out } = flags;
  if (out !== undefined && out !== "-") {
    refuseOverwritingInput(
      out,
      files.map(({ path }) => path),
    );
    const table = formatPointsCsv(points);
    (await import("./out-file.js")).refuseReplacing(out, table);
    replaceFile(out, table);
  }
  if (flags.json) return printJson({ points, warnings, notes, files, ablation, interference });
  if (out === "-") print(formatPointsCsv(points));
  else {
    const formats = [...new Set(files.map(({ format }) => format))].join(", ");
    const others = [
      [ablation, "ablation row"],
      [interference, "interference row"],
    ] as const;
    const found = [
      counted(points.length, "point"),
      ...others.flatMap(([rows, noun]) => (rows.length ? [counted(rows.length, noun)] : [])),
    ];
    print(`Read ${found.join(" and ")} from ${counted(files.length, "file")} (${formats}).`);
    if (points.length > 0) print(pointTable(points));
    for (const note of notes) print(harmlessLines(`note: ${note}`));
    if (points.length > 0) printAside(out ? `Wrote ${out}.` : "Add --out points.csv to save every column.");
  }
  printWarnings(warnings);
}

function shown(value: Value | undefined): string {
  return typeof value === "number" ? formatNumber(value) : String(value ?? "");
}

/** What all the points share comes first; then a row each, with the main results. */
function pointTable(points: readonly Point[]): string {
  const columns = columnsOf(points);
  const setup = columns.filter((key) => !["result", "note"].includes(roleOf(key)));
  const shared = setup.filter((key) => points.every((point) => point[key] === points[0]?.[key]));
  const firstOf = (...keys: string[]) => keys.filter((key) => columns.includes(key)).slice(0, 1);
  const latencies = (name: string) => [
    ...firstOf(`${name}_p50_ms`, `${name}_mean_ms`),
    ...firstOf(`${name}_p95_ms`, `${name}_p99_ms`, `${name}_p90_ms`),
  ];
  const perToken = latencies("tpot").length > 0 ? latencies("tpot") : latencies("itl");
  const header = [
    ...setup.filter((key) => !shared.includes(key)),
    ...(latencies("ttft").length > 0 ? latencies("ttft") : latencies("e2e")),
    ...perToken,
    ...firstOf("output_tok_s", "request_throughput"),
    ...(points.some((point) => point.failed_requests) ? ["failed_requests"] : []),
  ];
  const rows = points.slice(0, MOST_ROWS).map((point) => header.map((key) => shown(point[key])));
  return [
    ...(shared.length > 0
      ? [harmlessLines(`All have ${shared.map((key) => `${key}=${points[0]?.[key]}`).join(", ")}.`)]
      : []),
    "",
    textTable(header, rows),
    ...(points.length > MOST_ROWS ? [`… and ${counted(points.length - MOST_ROWS, "more point")}`] : []),
  ].join("\n");
}

export async function predictCommand(paths: readonly string[], flags: Flags): Promise<void> {
  const study = await studyOf(flags, paths);
  const { predictAt } = await import("../app/predict.js");
  const answer = await predictAt(study, await readQueries(flags.at ?? ""));
  if (flags.json) return printJson(answer);
  const { predictions, warnings } = answer;
  const nameOf = cellNamer(predictions.map(({ point }) => point));
  const asked = study.slo ? parseSlo(study.slo).terms.filter(({ kind }) => kind === "latency") : [];
  const wanted = [
    ...(asked.length > 0 ? asked.map(({ key }) => key) : ["ttft_mean_ms", "tpot_mean_ms"]),
    "output_tok_s",
  ];
  const keys = wanted.filter((key) => predictions.some(({ metrics }) => metrics[key]));
  const rows = predictions.map(({ point, metrics, pass_probability: chance, ...prediction }) => [
    nameOf(point),
    loadOf(point) ? formatLoad(point) : "",
    ...keys.map((key) => {
      const interval = metrics[key];
      return interval ? `${shown(interval.value)} (${shown(interval.low)} to ${shown(interval.high)})` : "";
    }),
    ...(chance === null ? [] : [`${Math.round(chance * 100)}%`]),
    prediction.evidence,
    prediction.verdict,
    prediction.ruled_out ?? prediction.bottleneck ?? "",
  ]);
  print(
    textTable(
      ["cell", "load", ...keys, ...(study.slo ? ["passes"] : []), "evidence", "verdict", "limit"],
      rows,
    ),
  );
  print(
    "\nRanges are 90% intervals. Nothing here was measured; where the verdict is measure, run a trial before relying on it.",
  );
  printWarnings(warnings);
}

export async function trustCommand(paths: readonly string[], flags: Flags): Promise<void> {
  const result = await (await import("../app/judge-trust.js")).judgeTrust(await studyOf(flags, paths));
  if (flags.json) return printJson(result);
  const modes = result.modes.map((mode) => [
    mode.mode,
    `${mode.agreement} of ${mode.points}`,
    String(mode.false_feasible),
    String(mode.false_infeasible),
    mode.mean_error?.toFixed(4) ?? "",
  ]);
  if (modes.length > 0)
    print(
      `${textTable(["mode", "agrees", "false feasible", "false infeasible", "mean pass-rate error"], modes)}\n\n`,
    );
  print(
    textTable(
      ["cell", "verdict", "reason"],
      result.cells.map(({ cell, verdict, reason }) => [cell, verdict, reason]),
    ),
  );
  printWarnings(result.warnings);
}
