/** The test server's slots, queue, clock and counters. Times are fixed in advance, so late timers do not add up. */

const BLOCK_TOKENS = 16;

export function createEngine(options) {
  const [running, waiting, cachedBlocks] = [new Set(), new Set(), new Set()];
  const stats = {
    inFlight: 0,
    mostInFlight: 0,
    queries: 0,
    hits: 0,
    preemptions: 0,
    generated: 0,
    /** From reading each request to writing its first token, late timers included. */
    ttftsMs: [],
  };
  let blockedUntilMs = 0;

  const heldTokens = () => [...running].reduce((held, job) => held + job.tokens.length + job.generated, 0);

  /** As in vLLM: whole blocks only, each keyed by all that came before it, and never the last token. */
  function cachedTokens(tokens) {
    let [hash, hits] = [0, 0];
    for (let end = BLOCK_TOKENS; end < tokens.length; end += BLOCK_TOKENS) {
      const block = tokens.slice(end - BLOCK_TOKENS, end).join(" ");
      for (let i = 0; i < block.length; i++) hash = (hash * 131 + block.charCodeAt(i)) % (2 ** 45 - 55);
      if (cachedBlocks.has(hash)) hits += BLOCK_TOKENS;
      else cachedBlocks.add(hash);
    }
    stats.queries += tokens.length;
    stats.hits += hits;
    return hits;
  }

  function admit(nowMs) {
    for (const job of waiting) {
      if (running.size >= options.maxNumSeqs) return;
      waiting.delete(job);
      running.add(job);
      // Counted only: a full cache costs no time here.
      if (heldTokens() > options.kvCapacityTokens) stats.preemptions++;
      const uncached = job.tokens.length - cachedTokens(job.tokens);
      const prefillMs = options.ttftMs + options.prefillMsPerToken * uncached + job.extraMs;
      const doneMs = Math.max(nowMs, job.receivedMs, blockedUntilMs) + prefillMs;
      if (options.prefillBlocks) blockedUntilMs = doneMs;
      schedule(job, doneMs);
    }
  }

  function schedule(job, dueMs) {
    job.timer = setTimeout(step, Math.round(dueMs - performance.now()), job, dueMs);
  }

  function step(job, dueMs) {
    if (job.generated > 0 && dueMs < blockedUntilMs) return schedule(job, blockedUntilMs);
    if (job.generated === 0) stats.ttftsMs.push(performance.now() - job.receivedMs);
    job.onToken(++job.generated);
    stats.generated++;
    if (job.generated === job.outputTokens) release(job, dueMs);
    else schedule(job, dueMs + options.tpotMs + options.tpotMsPerSeq * (running.size - 1));
  }

  function release(job, nowMs) {
    clearTimeout(job.timer);
    if (running.delete(job) || waiting.delete(job)) stats.inFlight--;
    admit(nowMs);
  }

  /** Gives the function that aborts the request. */
  function submit(request) {
    const job = { ...request, generated: 0 };
    waiting.add(job);
    stats.mostInFlight = Math.max(stats.mostInFlight, ++stats.inFlight);
    admit(job.receivedMs);
    return () => release(job, performance.now());
  }

  function metricsText() {
    const blocks = Math.floor(options.kvCapacityTokens / BLOCK_TOKENS);
    const labels = `engine="0",model_name="${options.model}"`;
    const values = {
      num_requests_running: running.size,
      num_requests_waiting: waiting.size,
      kv_cache_usage_perc: Math.min(1, heldTokens() / options.kvCapacityTokens),
      num_preemptions_total: stats.preemptions,
      generation_tokens_total: stats.generated,
      prefix_cache_queries_total: stats.queries,
      prefix_cache_hits_total: stats.hits,
      external_prefix_cache_hits_total: 0,
    };
    return [
      "# TYPE vllm:cache_config_info gauge",
      `vllm:cache_config_info{block_size="${BLOCK_TOKENS}",engine="0",num_gpu_blocks="${blocks}"} 1.0`,
      ...Object.entries(values).map(([name, value]) => `vllm:${name}{${labels}} ${value}`),
      "",
    ].join("\n");
  }

  return { submit, metricsText, stats };
}
