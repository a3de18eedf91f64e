/** llm-d's benchmark report, versions 0.1 and 0.2, as YAML or JSON. Each latency states its unit. */
import { sumBy } from "es-toolkit";
import type { Point } from "../../domain/point.js";
import { at, isObject, listIn, looksLikeJson, numberIn, textIn } from "../../io/json.js";
import { parseYaml } from "../../io/yaml.js";
import type { Parsed, Reading } from "../stated-run.js";
import type { Entry } from "../tables/json-tables.js";
import { fieldsOf, oneRun } from "./fields.js";

export function readLlmdYaml(text: string, { path }: Reading): Parsed | undefined {
  if (!/^scenario:/m.test(text) || !/^ +time_to_first_token:/m.test(text) || looksLikeJson(text))
    return undefined;
  const record = parseYaml(text, path).value;
  return isObject(record) ? readLlmdReport({ record, place: path }) : undefined;
}

const FIELDS = {
  input_len: "requests.input_length.mean",
  output_len: "requests.output_length.mean",
  num_requests: "requests.total",
  failed_requests: "requests.failures",
  unfinished_requests: "requests.incomplete",
  request_throughput: "throughput.requests_per_sec throughput.request_rate.mean",
  output_tok_s: "throughput.output_tokens_per_sec throughput.output_token_rate.mean",
  total_tok_s: "throughput.total_tokens_per_sec throughput.total_token_rate.mean",
  ttft: "latency.time_to_first_token",
  tpot: "latency.time_per_output_token",
  itl: "latency.inter_token_latency",
  e2e: "latency.request_latency",
};

export function readLlmdReport({ record, place }: Entry): Parsed | undefined {
  const metrics = at(record, "results", "request_performance", "aggregate") ?? record.metrics;
  const { scenario } = record;
  if (!isObject(scenario) || !textIn(metrics, "latency", "time_to_first_token", "units")) return undefined;
  // GuideLLM's figures keep their meanings: its inter-token latency is TPOT.
  const isGuidellm =
    (textIn(scenario, "load", "name") ?? textIn(scenario, "load", "standardized", "tool")) === "guidellm";
  const values = fieldsOf(metrics, isGuidellm ? { ...FIELDS, tpot: FIELDS.itl, itl: "" } : FIELDS);
  if (values.num_requests && values.unfinished_requests)
    values.num_requests = Number(values.num_requests) - Number(values.unfinished_requests);
  return oneRun("llm-d report", place, { ...serversOf(scenario), ...loadOf(scenario.load), ...values });
}

/** 0.2 states the load in its own terms. 0.1 has only the harness's arguments, and which of its stages this was. */
function loadOf(load: unknown): Point {
  const stage = at(load, "args", "load", "stages", numberIn(load, "metadata", "stage") ?? -1);
  const sources = [at(load, "standardized"), stage, at(load, "args", "strategy"), at(load, "args")];
  const first = (...keys: string[]) =>
    sources.flatMap((source) => keys.map((key) => numberIn(source, key))).find(Boolean);
  return {
    request_rate: first("rate_qps", "request_rate", "rate"),
    concurrency: first("concurrency", "concurrency_level", "max_concurrency", "streams"),
    ramp_end_rate: first("ramp_up_end_rps"),
  };
}

function serversOf(scenario: unknown): Point {
  const engines = listIn(scenario, "stack")
    .map((component) => at(component, "standardized"))
    .filter((engine) => at(engine, "accelerator"));
  const servers = [
    ...engines.map((engine) => [at(engine, "role"), at(engine, "accelerator"), at(engine, "replicas")]),
    ...listIn(scenario, "host", "accelerator").map((gpus, i) => [at(scenario, "host", "type", i), gpus, 1]),
  ].map(([role, gpus, replicas]) => ({ role, gpus, replicas: numberIn(replicas) ?? 1 }));
  const count = (role: string) => sumBy(servers, (server) => (server.role === role ? server.replicas : 0));
  const width = (name: string, role?: string) =>
    numberIn(servers.find((server) => !role || server.role === role)?.gpus, "parallelism", name) || undefined;
  const copies = sumBy(servers, ({ replicas }) => replicas) * (width("dp") ?? 1);
  return {
    model: textIn(scenario, "model", "name") ?? textIn(engines[0], "model", "name"),
    gpu: textIn(servers[0]?.gpus, "model"),
    gpus: sumBy(servers, ({ gpus, replicas }) => (numberIn(gpus, "count") ?? 0) * replicas) || undefined,
    ...(count("prefill") > 0
      ? {
          prefill_workers: count("prefill"),
          prefill_tp: width("tp", "prefill"),
          decode_workers: count("decode"),
          decode_tp: width("tp", "decode"),
        }
      : { tp: width("tp"), pp: width("pp"), dp: copies || undefined }),
  };
}
