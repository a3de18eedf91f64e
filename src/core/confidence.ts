/** Whether the requests of a live trial decide an SLO with 95% confidence. */
import { requestPasses, type Timings } from "./measurement.js";
import { passLimits, type Slo } from "./slo.js";
import { sum } from "./stats.js";

export type Decision = "pass" | "fail" | "open";

const ALPHA = 0.05;

function requiredShare(slo: Slo): number {
  const shares = slo.terms.map((term) => {
    if (term.kind === "pass_rate") return term.limit;
    return term.kind === "latency" && term.statistic !== "mean" ? term.statistic / 100 : 0;
  });
  return Math.max(0.5, ...shares);
}

/** Fewer requests than this cannot show that the SLO holds, even if all of them pass: 59 for a p95. */
export function requestsNeeded(slo: Slo): number {
  return Math.ceil(Math.log(ALPHA) / Math.log(Math.min(requiredShare(slo), 0.9999)));
}

/** By the Chernoff bound on the number of passes. */
export function decide(timings: Timings, slo: Slo): Decision {
  const passes = requestPasses(timings, passLimits(slo));
  const [seen, target] = [sum(passes) / passes.length, requiredShare(slo)];
  const part = (a: number, b: number) => (a === 0 ? 0 : a * Math.log(a / b));
  const evidence = passes.length * (part(seen, target) + part(1 - seen, 1 - target));
  if (!(evidence > -Math.log(ALPHA))) return "open";
  return seen > target ? "pass" : "fail";
}
