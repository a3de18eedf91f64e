/** A real Prometheus on loopback, with a history of its own or servers to scrape. */
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { delimiter, join } from "node:path";
import { execa } from "execa";
import pWaitFor from "p-wait-for";
import { ROOT, scratch, tune } from "./cli.js";
import { scrapesOf } from "./meter.js";
import { findTool } from "./tools.js";

process.env.PATH += `${delimiter}${join(ROOT, ".tools/prometheus/usr/bin")}`;
export const PROMETHEUS = findTool("prometheus");
export const PROMTOOL = PROMETHEUS && findTool("promtool");

/** `replicas` are as for `scrapesOf`, each with the time of its last scrape, `until`. `targets` are host:port. */
export async function startPrometheus({ replicas = [], targets = [] }) {
  const folder = mkdtempSync(join(tmpdir(), "slotune-prometheus-"));
  const [data, config, history] = ["data", "config.yaml", "history.txt"].map((name) => join(folder, name));
  mkdirSync(data);
  const scrape = { job_name: "serving", scrape_interval: "1s", static_configs: [{ targets }] };
  writeFileSync(config, JSON.stringify({ scrape_configs: [scrape] }));
  if (replicas.length > 0) {
    writeFileSync(history, `${replicas.flatMap(openMetricsOf).join("")}# EOF\n`);
    await execa(PROMTOOL, ["tsdb", "create-blocks-from", "openmetrics", history, data]);
  }
  const server = execa(
    PROMETHEUS,
    [
      `--config.file=${config}`,
      `--storage.tsdb.path=${data}`,
      "--storage.tsdb.retention.time=100y",
      "--web.listen-address=127.0.0.1:0",
    ],
    { reject: false },
  );
  let log = "";
  server.stderr.on("data", (chunk) => {
    log += chunk;
  });
  const address = () => /Listening on.*address=(127\.0\.0\.1:[1-9]\d*)/.exec(log)?.[1];
  await pWaitFor(() => {
    if (server.exitCode !== null) throw new Error(`Prometheus exited:\n${log}`);
    return address() !== undefined && log.includes("ready to receive web requests");
  });
  const url = `http://${address()}`;
  const ask = async (query, time = "") => {
    const { data: reply } = await (
      await fetch(`${url}/api/v1/query?${new URLSearchParams({ query, time })}`)
    ).json();
    return Number(reply.result[0]?.value[1]);
  };
  const stop = async () => {
    server.kill("SIGKILL");
    await server;
    rmSync(folder, { recursive: true, force: true });
  };
  return { url, ask, stop };
}

function openMetricsOf(replica) {
  const first = Date.parse(replica.until) / 1000 - 60 * replica.minutes;
  return scrapesOf(replica).flatMap((scrape, i) =>
    scrape.map(
      ([series, value]) => `${series} ${value} ${first + (60 * i) / (replica.scrapesPerMinute ?? 1)}\n`,
    ),
  );
}

/** A folder with a run, `run`, that proved 10 requests/s of 150 tokens in and 30 out. */
export async function provenRun(model, slo = "ttft_p95<500", cwd = scratch()) {
  const header =
    "model,input_len,output_len,tp,request_rate,ttft_p95_ms,ttft_mean_ms,tpot_p90_ms,e2e_mean_ms";
  const rows = ["150,30,1,10,200,90,30,700", "150,30,1,20,9000,4000,90,9000"];
  const cell = `"${model.replaceAll('"', '""')}"`;
  writeFileSync(join(cwd, "results.csv"), [header, ...rows.map((row) => `${cell},${row}`)].join("\n"));
  const { exitCode, stderr } = await tune(cwd, "results.csv", "--slo", slo, "--out", "run");
  if (exitCode !== 0) throw new Error(`The run proved nothing (exit ${exitCode}): ${stderr}`);
  return cwd;
}
