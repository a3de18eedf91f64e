/** Derives a point's keys from a stated run's tallies. */

import { isNotNil, omit, omitBy } from "es-toolkit";
import { formatNumber } from "../domain/phrases.js";
import { gpusOf, numberAt, type Point } from "../domain/point.js";
import { sum } from "../math/stats.js";
import { figuresOf, isTally, type Reading, type Values, withDoubt, withoutAbsent } from "./stated-run.js";
import { scaled } from "./tables/numbers.js";
import { EVEN_ARRIVALS } from "./tools/fields.js";

/** Stating one of these at its default is the same as leaving it out, and must not split a scenario. */
const DEFAULTS: Values = { burstiness: 1, prefix_len: 0, workload: "random" };
/** Below this, a request rate with two decimals is too coarse to divide by. */
const COARSE_RATE = 0.5;
/** People and tools write a rate this high for "all at once". */
const ENDLESS_RATE = 1e6;
/** A mean delay of this share of the run lowers the rate by about twice as much. */
const BEHIND_SHARE = 0.025;
/** A stated length stands unless the totals differ from it by more than this share, as when replies ended early. */
const LENGTH_TOLERANCE = 0.03;

function ratio(amount: number | undefined, per: number | undefined): number | undefined {
  return amount && per ? amount / per : undefined;
}

function rounded(length: number | undefined): number | undefined {
  return length !== undefined && length >= 0.5 ? Math.round(length) : undefined;
}

/** Request counts, lengths and throughputs that follow from what is stated. Tallies stay in. */
export function derive(stated: Values, reading: Reading): Values {
  const get = (key: string) => numberAt(stated, key);
  const counts = requestCounts(stated);
  const { num_requests: sent, failed_requests: failed = 0 } = counts;
  const byThroughput = Math.round((get("request_throughput") ?? 0) * (get("duration_s") ?? 0));
  const succeeded = get("succeeded_requests") ?? (sent === undefined ? byThroughput : sent - failed);
  const [inputTokS, totalTokS] = [get("input_tok_s"), get("total_tok_s")];
  const outputTokS =
    get("output_tok_s") ??
    ratio(get("total_output_tokens"), get("duration_s")) ??
    (totalTokS && inputTokS ? totalTokS - inputTokS : undefined);
  const requestsS = get("request_throughput") ?? 0;
  const isFine = requestsS >= COARSE_RATE || Number(requestsS.toFixed(2)) !== requestsS;

  const knownLength = (side: string) => {
    const [length, byTotals] = [get(`${side}_len`), rounded(ratio(get(`total_${side}_tokens`), succeeded))];
    const isNominal =
      sent && length && byTotals && Math.abs(byTotals - length) > 1 + LENGTH_TOLERANCE * length;
    if (isNominal) reading.note(`${side}_len is the mean that the token totals give, not the stated length`);
    return isNominal ? byTotals : (length ?? byTotals ?? get(`nominal_${side}_len`));
  };
  const outputLen = knownLength("output") ?? (isFine ? rounded(ratio(outputTokS, requestsS)) : undefined);
  const inputShare = outputTokS && ratio(inputTokS ?? (totalTokS && totalTokS - outputTokS), outputTokS);
  const inputLen = knownLength("input") ?? rounded(outputLen && inputShare && outputLen * inputShare);
  if (outputLen !== knownLength("output"))
    reading.note("output_len follows from output over request throughput");
  if (inputLen !== knownLength("input")) reading.note("input_len follows from total over output throughput");

  return withoutAbsent({
    ...offeredLoad(stated, sent, reading),
    ...counts,
    // An error rate needs the number sent, so that is estimated from the throughput.
    num_requests: sent ?? (failed && byThroughput ? byThroughput + failed : undefined),
    input_len: inputLen,
    output_len: outputLen,
    output_tok_s: outputTokS,
  });
}

/**
 * A client that fell behind its schedule offered only what it sent. If requests then spent most of their time queued
 * in the server, the server set the pace, and its queue was no longer only because the client waited.
 */
function offeredLoad(stated: Values, requests = 0, reading: Reading): Values {
  const get = figuresOf(stated);
  const [rate, sent] = [get("request_rate"), get("sent_rate")];
  if (get("ramp_end_rate") > 0) return omit(stated, ["request_rate"]);
  if (rate >= ENDLESS_RATE) return { ...stated, request_rate: "inf" };
  if (stated.burstiness === EVEN_ARRIVALS)
    reading.note(
      `evenly spaced arrivals queue less than real ones, so they are a workload apart: burstiness=${EVEN_ARRIVALS}`,
    );
  if (!(sent < rate && get("send_lag_mean_ms") / 1000 > (BEHIND_SHARE * requests) / rate)) return stated;
  reading.warn(
    `${reading.path}: the client fell behind, so the load is the ${formatNumber(sent)} requests/s that it sent, not ${rate}`,
  );
  const isPaced = get("ttft_p50_ms") - get("ttft_min_ms") > get("e2e_mean_ms") / 2;
  const doubt = isPaced
    ? "its client waited for the server, which kept the queue short (run it at a lower rate)"
    : undefined;
  return withDoubt({ ...stated, request_rate: Number(sent.toPrecision(4)) }, doubt);
}

/** `num_requests` counts all that were sent, and a request that was dropped or timed out has failed. */
function requestCounts(stated: Values): Point {
  const get = (key: string) => numberAt(stated, key);
  const failures = ["failed_requests", "dropped_requests", "timed_out_requests"].map(get).filter(isNotNil);
  const succeeded = get("succeeded_requests");
  const finished = get("finished_requests");
  const successRate = get("success_rate");
  let failed = failures.length > 0 ? sum(failures) : undefined;
  let sent = get("num_requests");
  if (sent !== undefined && succeeded !== undefined) failed = Math.max(sent - succeeded, failed ?? 0);
  if (finished !== undefined) sent ??= finished + (get("dropped_requests") ?? 0);
  const served = succeeded ?? get("timed_requests");
  if (served !== undefined) sent ??= served + (failed ?? 0);
  const errorRate =
    get("error_rate") ?? (successRate === undefined ? undefined : Number((1 - successRate).toFixed(12)));
  // A run that was marked as failed stays so, whatever it counted.
  if (sent === 0 || (errorRate === 1 && !failed))
    return { num_requests: sent || undefined, failed_requests: undefined, error_rate: 1 };
  return { num_requests: sent, failed_requests: failed, error_rate: errorRate };
}

/** Replaces the tallies, once the GPU count and the lengths are as known as they will be. */
export function withoutTallies(values: Values, reading: Reading): Values {
  const get = (key: string) => numberAt(values, key);
  const whole = (key: string) => {
    const perGpu = get(`${key}_per_gpu`);
    return get(key) ?? (perGpu === undefined ? undefined : scaled(perGpu, gpusOf(values)));
  };
  const [totalTokS, inputLen, outputLen] = [whole("total_tok_s"), get("input_len"), get("output_len")];
  let outputTokS = whole("output_tok_s");
  if (outputTokS === undefined && totalTokS !== undefined && inputLen && outputLen) {
    outputTokS = (totalTokS * outputLen) / (inputLen + outputLen);
    reading.note("output_tok_s follows from the total throughput and the lengths");
  }
  const kept = omitBy(values, (value, key) => isTally(key) || value === DEFAULTS[key]);
  return withoutAbsent({ ...kept, total_tok_s: totalTokS, output_tok_s: outputTokS });
}
