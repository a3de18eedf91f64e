/** The metrics that an engine keeps of its requests, under each release's names and with its buckets. */

const VLLM = {
  lengths: [1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000, 5000],
  ttft: [0.01, 0.04, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 10],
  gap: [0.01, 0.025, 0.05, 0.075, 0.1, 0.5],
};
const SGLANG = {
  lengths: [100, 300, 500, 700, 1000, 1500, 2000, 3000],
  ttft: [0.1, 0.2, 0.4, 0.6, 0.8, 1, 2, 4],
  gap: [0.01, 0.02, 0.04, 0.06, 0.1, 0.4],
};
const vllm = {
  edges: VLLM,
  prompt: ["vllm:request_prompt_tokens"],
  output: ["vllm:request_generation_tokens"],
  ttft: ["vllm:time_to_first_token_seconds"],
  tpot: ["vllm:request_time_per_output_token_seconds"],
  itl: ["vllm:inter_token_latency_seconds"],
  e2e: ["vllm:e2e_request_latency_seconds"],
  queries: ["vllm:prefix_cache_queries_total"],
  hits: ["vllm:prefix_cache_hits_total"],
  error: ['vllm:request_success_total{finished_reason="error"'],
  abort: ['vllm:request_success_total{finished_reason="abort"'],
  running: ["vllm:num_requests_running"],
  waiting: ["vllm:num_requests_waiting"],
  http: (status) =>
    `http_requests_total{handler="/v1/chat/completions",method="POST",status="${Math.floor(status / 100)}xx"`,
};
const sglang = {
  edges: SGLANG,
  prompt: ["sglang:prompt_tokens_histogram"],
  output: ["sglang:generation_tokens_histogram"],
  ttft: ["sglang:time_to_first_token_seconds"],
  itl: ["sglang:inter_token_latency_seconds"],
  e2e: ["sglang:e2e_request_latency_seconds"],
  queries: ["sglang:prompt_tokens_total"],
  hits: ['sglang:cached_tokens_total{cache_source="device"'],
  abort: ["sglang:num_aborted_requests_total"],
  running: ["sglang:num_running_reqs"],
  waiting: ["sglang:num_queue_reqs"],
  http: (status) => `sglang:http_responses_total{endpoint="/generate",method="POST",status_code="${status}"`,
};
const older = {
  ...vllm,
  tpot: [],
  itl: ["vllm:time_per_output_token_seconds"],
  queries: ["vllm:gpu_prefix_cache_queries_total"],
  hits: ["vllm:gpu_prefix_cache_hits_total"],
};
/** 0.10.2 has both the old names and the new. */
const both = (key) => [key, [...older[key], ...vllm[key]]];
const RELEASES = {
  vllm,
  sglang,
  "vllm 0.9": older,
  "vllm 0.10": { ...older, ...Object.fromEntries(["itl", "queries", "hits"].map(both)) },
};

/** The labels that Prometheus gives all the series of a target, without those that the engine adds to its own. */
const ofTarget = ({ model_name, engine, ...labels }) => labels;
const textOf = (labels) => Object.entries(labels).map(([name, value]) => `${name}=${JSON.stringify(value)}`);

/** Gives `record(request)`, `generate(tokens)`, `reply(status)`, `hold(running, waiting)` and `read()`, which lists each series with its value. */
export function createMeter(labels, release = "vllm") {
  const names = RELEASES[release];
  const values = new Map();
  const add = (name, amount, text = textOf(labels)) => {
    const series = `${name}${name.includes("{") ? "," : "{"}${text.join(",")}}`;
    values.set(series, (values.get(series) ?? 0) + amount);
  };
  const count = (key, amount) => {
    for (const name of names[key] ?? []) add(name, amount);
  };
  const observe = (key, edges, value, times) => {
    for (const name of names[key] ?? []) {
      for (const edge of edges) add(`${name}_bucket{le="${edge}"`, value <= edge ? times : 0);
      add(`${name}_bucket{le="+Inf"`, times);
      add(`${name}_count`, times);
      add(`${name}_sum`, value * times);
    }
  };
  const record = (
    { prompt = 150, output = 30, cached = 0, ttftMs = 80, tpotMs = 20, end = "" },
    times = 1,
  ) => {
    const { lengths, ttft, gap } = names.edges;
    observe("prompt", lengths, prompt, times);
    observe("output", lengths, output, times);
    observe("ttft", ttft, ttftMs / 1000, times);
    observe("tpot", gap, output > 1 ? tpotMs / 1000 : 0, times);
    observe("itl", gap, tpotMs / 1000, times * (output - 1));
    observe("e2e", ttft, (ttftMs + tpotMs * (output - 1)) / 1000, times);
    count("queries", prompt * times);
    count("hits", cached * times);
    for (const key of ["error", "abort"]) count(key, end === key ? times : 0);
  };
  // As in the engines, the series of a status appears with its first reply.
  const reply = (status, times) => add(names.http(status), times, textOf(ofTarget(labels)));
  const generate = (tokens) => observe("itl", names.edges.gap, 0.02, tokens);
  let held = [0, 0];
  const hold = (running, waiting = 0) => {
    count("running", running - held[0]);
    count("waiting", waiting - held[1]);
    held = [running, waiting];
  };
  record({}, 0);
  hold(0);
  return { record, generate, reply, hold, read: () => [...values] };
}

/**
 * One replica's series, as a list of scrapes a minute apart, or `scrapesPerMinute` to a minute. `minute(i)` says what
 * happens in that minute:
 *
 *   requests        [request, how many] pairs that finish
 *   replies         HTTP replies, as { status: how many }
 *   tokens          tokens of the requests that do not finish
 *   held, waiting   the requests that run and that wait
 *   restarts        the release that it restarts as
 *   down            it is not scraped: true if it is no target, and "failing" if it is one and `up` is 0
 *   without         matches the series that are missing from the scrape
 */
export function scrapesOf({
  labels,
  release = "vllm",
  minutes,
  minute,
  scrapesPerMinute = 1,
  withUp = false,
  cacheBlocks,
}) {
  let meter = createMeter(labels, release);
  const up = `up{${textOf(ofTarget(labels))}}`;
  const cache = `vllm:cache_config_info{${textOf({ ...ofTarget(labels), block_size: "16", num_gpu_blocks: `${cacheBlocks}` })}}`;
  const scrape = ({ down, without }) => {
    if (down) return down === "failing" ? [[up, 0]] : [];
    const series = meter.read().filter(([name]) => !without?.test(name));
    return [...series, ...(withUp ? [[up, 1]] : []), ...(cacheBlocks ? [[cache, 1]] : [])];
  };
  const scrapes = [scrape(minute(0))];
  for (let i = 0; i < minutes; i++) {
    const {
      requests = [],
      replies = {},
      tokens = 0,
      restarts,
      held = 0,
      waiting = 0,
      ...visibility
    } = minute(i);
    if (restarts) meter = createMeter(labels, restarts);
    for (let part = 0; part < scrapesPerMinute; part++) {
      for (const [request, times] of requests) meter.record(request, times / scrapesPerMinute);
      for (const [status, times] of Object.entries(replies)) meter.reply(status, times / scrapesPerMinute);
      meter.generate(tokens / scrapesPerMinute);
      meter.hold(held, waiting);
      scrapes.push(scrape(visibility));
    }
  }
  return scrapes;
}
