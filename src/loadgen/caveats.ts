/** Why a run proves nothing of what was asked for (its doubts), and what else its reader should know (its warnings). */
import { greatest, group } from "d3-array";
import { compact, isNotNil, range } from "es-toolkit";
import { hasConnector } from "../domain/cell.js";
import { counted, formatNumber, formatPercent } from "../domain/phrases.js";
import { isPair, speculates } from "../domain/serving.js";
import { DEFAULT_ERROR_SHARE } from "../domain/slo.js";
import { reusableShare, timedTrace } from "../domain/workload.js";
import { ENGINES, engineKindOf } from "../engines/registry.js";
import { decide } from "../judge/confidence.js";
import { median } from "../math/stats.js";
import { lagWarning } from "./generator-lag.js";
import type { RequestRecord } from "./request-sender.js";
import { type Run, totalsOf } from "./results.js";
import { listedInstead, listedName, sameModel } from "./served-model.js";
import type { Target } from "./target.js";
import { timingsOf, wasBuffered } from "./timings.js";

/** Mean lengths further than this share from those asked for draw a warning. Real text is sized less exactly. */
const LENGTH_TOLERANCE = { words: 0.02, dataset: 0.25 };
/** A prompt or a reply this much shorter is of another workload, and proves nothing of the one that was asked for. */
const OTHER_WORKLOAD = 0.1;
/** Fresh prompts still share a chat template, and a preempted request finds its own blocks. */
const EXPECTED_HIT_RATE = 0.1;
/** A cache whose use peaked at this share has held requests back. */
const FULL_CACHE = 0.9;
/** The shortest end of a proof that is checked by itself. Each further one is twice as long. */
const SHORTEST_END = 32;

/** Each is a clause that follows "unproven, because". `model` is absent for a server that was launched with it. */
export function doubtsOf(run: Run, target: Target, model: string | undefined): string[] {
  const { setup, server } = run;
  return compact([
    model && otherModel(run, target, model),
    shortOutputs(run),
    shortPrompts(run, target),
    run.isBuffered &&
      limitsPace(run) &&
      "its replies came mostly in one piece, so the time between tokens is unknown",
    (speculates(setup) || server.acceptanceLength !== undefined) &&
      !target.dataset &&
      "speculation was measured on random words, which say nothing of real acceptance (give --dataset FILE)",
    run.isProof && (shortProof(run) ?? slowEnd(run)),
  ]);
}

function limitsPace({ slo }: Run): boolean {
  return [...(slo?.terms ?? []), ...(slo?.requestLimits ?? [])].some(
    (bound) => "latency" in bound && (bound.latency === "tpot" || bound.latency === "itl"),
  );
}

function otherModel({ measured }: Run, { info, client }: Target, model: string): string | undefined {
  // A gateway that lists the name may answer under that of the model behind it.
  const replied = listedName(info, model)
    ? undefined
    : measured.find(({ reply }) => reply?.model)?.reply?.model;
  const other = listedInstead(info, model) ?? (replied && !sameModel(replied, model) ? replied : undefined);
  return other && `the server runs ${client.quote(other)}, not ${model}`;
}

/** What was got of what was asked, if it is too little in all, or in more requests than may fail. */
function shortfallOf(
  served: readonly RequestRecord[],
  lengths: (record: RequestRecord) => [got: number, asked: number],
): string | undefined {
  let [allGot, allAsked, short] = [0, 0, 0];
  for (const record of served) {
    const [got, asked] = lengths(record);
    [allGot, allAsked] = [allGot + got, allAsked + asked];
    // One token either way is rounding.
    if (got + 1 < asked * (1 - OTHER_WORKLOAD)) short++;
  }
  if (allGot < allAsked * (1 - OTHER_WORKLOAD))
    return `had ${formatPercent(allGot / allAsked)} of the tokens asked for`;
  if (short <= DEFAULT_ERROR_SHARE * served.length) return undefined;
  return `were cut short in ${formatNumber(short)} of ${counted(served.length, "request")}`;
}

function shortOutputs({ measured }: Run): string | undefined {
  const { served, hasUsage } = totalsOf(measured);
  const shortfall = shortfallOf(served, ({ reply, outputLen }) => [reply?.outputTokens ?? 0, outputLen]);
  return (
    shortfall && `its outputs ${shortfall}${hasUsage ? "" : ", by a count of chunks, as no usage was sent"}`
  );
}

function shortPrompts({ measured }: Run, { dataset }: Target): string | undefined {
  const { served, promptTokens, askedInput, hasUsage } = totalsOf(measured);
  if (!dataset) {
    const shortfall = shortfallOf(served, ({ reply, inputLen }) => [
      reply?.promptTokens ?? inputLen,
      inputLen,
    ]);
    return shortfall && `its prompts, as the server counted them, ${shortfall}`;
  }
  const share = promptTokens / (askedInput * dataset.scale);
  if (!hasUsage || !(share < 1 - LENGTH_TOLERANCE.dataset)) return undefined;
  return `its prompts, as the server counted them, had about ${formatPercent(share)} of the tokens sent`;
}

function shortProof({ measured, endedEarly, fewest = 0 }: Run): string | undefined {
  if (endedEarly) return "its proof was stopped early, as the server fell behind";
  if (measured.length >= fewest) return undefined;
  return (
    `its proof had ${counted(measured.length, "request")}, and ${formatNumber(fewest)} are needed to show a steady ` +
    "state with so many in flight (raise trial.time or trial.max_requests)"
  );
}

/**
 * A server that slows down late in a proof can still pass over the whole of it. Where an earlier stretch missed too,
 * the end is only one more burst, and the bound on the whole allows for those.
 */
function slowEnd({ measured, slo }: Run): string | undefined {
  if (!slo) return undefined;
  for (let count = SHORTEST_END; count < measured.length; count *= 2) {
    const misses = (end: number) => decide(timingsOf(measured.slice(end - count, end)), slo) === "fail";
    if (misses(measured.length) && !range(count, measured.length - count + 1, count).some(misses))
      return `the last ${counted(count, "request")} of its soak clearly missed the SLO`;
  }
  return undefined;
}

export function warningsOf(run: Run, target: Target): string[] {
  return compact([
    failureWarning(run, target),
    ...lengthWarnings(run, target),
    ...transportWarnings(run),
    ...cacheWarnings(run),
    fullCacheWarning(run, target),
    samplingWarning(run),
    traceWarning(run),
    lagWarning(run),
  ]);
}

function failureWarning({ measured }: Run, { client }: Target): string | undefined {
  const errors = measured.flatMap(({ reply }) => (reply?.error ? [reply.error.message] : []));
  const [commonest] = greatest(group(errors, String), ([, alike]) => alike.length) ?? [];
  if (commonest === undefined) return undefined;
  const share = `${formatNumber(errors.length)} of ${counted(measured.length, "request")}`;
  return `${share} failed, most often with: ${client.quote(commonest)}`;
}

function lengthWarnings({ measured }: Run, { dataset }: Target) {
  const { served, promptTokens, outputTokens, askedInput, askedOutput, hasUsage } = totalsOf(measured);
  const each = (tokens: number) => formatNumber(tokens / served.length);
  return [
    !hasUsage &&
      "The server sent no usage, so each chunk was counted as one token, and prompt lengths are unchecked.",
    outputTokens < askedOutput * (1 - LENGTH_TOLERANCE.words) &&
      `Outputs were shorter than asked (${each(outputTokens)} tokens on average, not ${each(askedOutput)}), which ` +
        "lightens the load. Check that the server honours ignore_eos, and that its context and output limits leave room.",
    Math.abs(promptTokens - askedInput) > askedInput * LENGTH_TOLERANCE[dataset ? "dataset" : "words"] &&
      `The server counted ${each(promptTokens)} tokens in the average prompt, not ${each(askedInput)}.`,
  ];
}

function transportWarnings(run: Run) {
  const { measured, isBuffered } = run;
  const ofAll = (count: number) => `${formatNumber(count)} of ${counted(measured.length, "request")}`;
  const buffered = measured.filter(wasBuffered).length;
  const handshakesMs = measured.map(({ reply }) => reply?.handshakeMs).filter(isNotNil);
  return [
    // A pause of the host makes a few short replies look buffered, which matters only to a limit on their pace.
    (isBuffered || (limitsPace(run) && buffered > DEFAULT_ERROR_SHARE * measured.length)) &&
      `In ${ofAll(buffered)}, most of the reply came together with its first token, so ` +
        `${isBuffered ? "TPOT and ITL are unknown" : "their TPOT is an upper bound"}. ` +
        "Turn off buffering in any proxy, or measure the server directly.",
    handshakesMs.length > 0 &&
      `${ofAll(handshakesMs.length)} opened a new TLS connection, and their TTFT includes its handshake ` +
        `(${formatNumber(median(handshakesMs))} ms at the median).`,
  ];
}

function cacheWarnings({ server, workload, setup }: Run) {
  const hitRate = server.cacheHitRate ?? 0;
  // The part of a trace that was sent may share more than the whole does.
  const sharedShare = timedTrace(workload)?.blockTokens ? 1 : reusableShare(workload);
  return [
    hitRate > sharedShare + EXPECTED_HIT_RATE &&
      `The prefix cache served ${formatPercent(hitRate)} of prompt tokens, more than these prompts ` +
        "share. Unless preemptions or other traffic explain it, the latencies are too good.",
    server.connectorHits === 0 &&
      hasConnector(setup) &&
      !isPair(setup) &&
      "The KV connector served no tokens, so this shows only what it costs. To see what it gains, use a workload " +
        "whose shared prefixes outgrow the GPU's cache (--prefixes, --turns).",
  ];
}

function fullCacheWarning({ isProof, server, setup }: Run, { info, ignoresEos }: Target): string | undefined {
  const kind = info.engine ?? engineKindOf(setup);
  const isFull = (server.kvUsage ?? 0) >= FULL_CACHE || (server.preemptions ?? 0) > 0;
  if (!isProof || !isFull || !ignoresEos || !kind || !ENGINES[kind].server.plansFixedOutputs)
    return undefined;
  return (
    `The proof was bound by the KV cache. ${ENGINES[kind].title} plans memory exactly for its requests, which set ` +
    "ignore_eos, but must guess for real ones, so production may preempt more. Watch its preemptions after you deploy."
  );
}

function samplingWarning({ setup, server, workload }: Run): string | undefined {
  const drafts = speculates(setup) || server.acceptanceLength !== undefined;
  if (!drafts || workload.request?.temperature !== undefined) return undefined;
  return (
    "How many drafted tokens are accepted depends on sampling, which was left at the model's defaults. " +
    "If your clients set a temperature, state it in workload.request."
  );
}

function traceWarning({ workload, measured, timings, slo }: Run): string | undefined {
  const recorded = timedTrace(workload)?.requests.length ?? 0;
  if (!slo || recorded <= measured.length || decide(timings, slo) === "fail") return undefined;
  return (
    `Only a part of the trace was sent, of its ${counted(recorded, "request")}. ` +
    "Raise trial.max_requests and trial.time to cover more."
  );
}
