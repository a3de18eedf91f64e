/** The JSON of `vllm bench serve`, of its sweeps, and of SGLang's bench_serving, which grew from the same script. */

import { isNotNil, omitBy, pickBy } from "es-toolkit";
import { knobOf } from "../../domain/knobs.js";
import { summarise, type Timings } from "../../domain/measurement.js";
import { readSettings } from "../../engines/read-flags.js";
import { ENGINES } from "../../engines/registry.js";
import { at, isObject, type JsonObject, listIn, numberIn, textIn } from "../../io/json.js";
import { sum } from "../../math/stats.js";
import { type Parsed, type Reading, withoutAbsent } from "../stated-run.js";
import { type Entry, tableOfEntries } from "../tables/json-tables.js";
import { runsOfTable } from "../tables/rows.js";
import { timedRequest, timingsOf } from "./fields.js";

/** About the client, or measured though named like a setting: SGLang's `concurrency` is a mean. */
const NO_SETTINGS =
  /^(?:backend|endpoint_type|tokenizer_id|concurrency|errors|server_info|best_of|use_beam_search|rtfx|run_number|random_range_ratio|request_goodput:?|max_output_tokens_per_s|max_concurrent_requests|spec_decode_(?!acceptance_length).*|ramp_up_(?:strategy|start_rps)|total_input_(?:text|vision)_tokens|.*_retokenized)$/;

/** Of the hundreds of arguments that SGLang reports, those that are tuned for speed. */
const SGLANG_ARGUMENTS =
  /^(?:(?:tp|pp|dp|ep|attn_dp|page|hicache|chunked_prefill)_size|max_running_requests|context_length|mem_fraction_static|(?:kv_cache_)?dtype|attention_backend|schedule_policy|speculative_(?:algorithm|num_steps|num_draft_tokens|eagle_topk|draft_model_path)|enable_(?:dp_attention|torch_compile|hierarchical_cache)|disable_(?:radix_cache|(?:decode_|prefill_)?cuda_graph))$/;

export function readBenchJson({ record, place }: Entry, reading: Reading): Parsed | undefined {
  const has = (key: string) => Object.hasOwn(record, key);
  const isSglang = has("server_info") || has("total_output_tokens_retokenized") || has("random_range_ratio");
  if (!has("completed") || !has("duration") || !(isSglang || has("model_id") || has("backend")))
    return undefined;
  const flat = Object.fromEntries(Object.entries(record).filter(([key]) => !NO_SETTINGS.test(key)));
  // SGLang writes its defaults for random lengths whichever data set was used.
  if (isSglang && !textIn(record, "dataset_name")?.startsWith("random")) {
    for (const key of ["random_input_len", "random_output_len"]) delete flat[key];
  }
  const [run] = runsOfTable(tableOfEntries([{ record: flat, place }]), reading);
  if (run === undefined) return undefined;
  const info = at(record, "server_info", "server_args") ?? record.server_info;
  const stated = pickBy(
    isObject(info) ? info : {},
    (value, key) => SGLANG_ARGUMENTS.test(key) && value !== "auto",
  );
  const knobs = readSettings("sglang", stated);
  const isKnown = (_: unknown, key: PropertyKey) => knobOf(String(key)) !== undefined;
  const extras = withoutAbsent({ ...omitBy(knobs, isKnown), ...run.extras });
  const timings = timingsIn(record, place, reading);
  const values = {
    engine: engineOfBackend(textIn(record, "backend"), isSglang),
    engine_version: textIn(record, "server_info", "version"),
    model: textIn(info, "model_path"),
    precision: textIn(info, "quantization"),
    ...pickBy(knobs, isKnown),
    ...(timings && summarise(timings)),
    ...run.values,
  };
  return {
    format: `${(isSglang ? ENGINES.sglang : ENGINES.vllm).benchmark}`,
    runs: [{ ...run, values: withoutAbsent(values), extras, timings, choices: undefined }],
  };
}

/** `openai` names a protocol, and vLLM's own client calls any such server `vllm`. */
export function engineOfBackend(backend: string | undefined, isSglang: boolean): string | undefined {
  const name = backend
    ?.normalize("NFKC")
    .toLowerCase()
    .replace(/-(?:oai|native|chat).*|\.$/, "");
  return name?.startsWith("openai") || (name === "vllm" && !isSglang) ? undefined : name;
}

/** The arrays of --save-detailed, which are in seconds. */
function timingsIn(record: JsonObject, place: string, reading: Reading): Timings | undefined {
  const ttfts = listIn(record, "ttfts");
  if (ttfts.length === 0) return undefined;
  const gaps = listIn(record, "itls").map((list) =>
    listIn(list).map((gap) => 1000 * (numberIn(gap) ?? Number.NaN)),
  );
  const requests = ttfts.map((ttft, i) => {
    const [ttftMs, gapsMs = []] = [1000 * (numberIn(ttft) ?? 0), gaps[i]];
    if (ttftMs === 0 || textIn(record, "errors", i) !== undefined) return undefined;
    return timedRequest(
      ttftMs,
      ttftMs + sum(gapsMs),
      numberIn(record, "output_lens", i) ?? gapsMs.length + 1,
    );
  });
  const succeeded = requests.filter(isNotNil);
  const isSound = succeeded.every(({ ttftMs, e2eMs }) => ttftMs > 0 && e2eMs >= ttftMs);
  if (isSound && gaps.length === ttfts.length && succeeded.length === numberIn(record, "completed")) {
    return { ...timingsOf(requests), itlMs: Float64Array.from(gaps.filter((_, i) => requests[i]).flat()) };
  }
  reading.warn(`${place}: the per-request arrays do not match the summary, so only the summary was used`);
  return undefined;
}
