/** The best that each kind of GPU offers at its own price. */
import { minBy, sortBy, uniqWith } from "es-toolkit";
import type { Ranked } from "../../judge/answer.js";
import { gpuNamesOf, isSameGpu } from "../../study/hardware.js";
import type { Findings } from "./findings.js";
import { costPerMillionTokens, type Fleet, fleetOf, priceOf } from "./fleet.js";
import { championOf, crashesOf, isWithinSlo } from "./points.js";

export interface GpuOffer {
  readonly gpu: string;
  /** Absent where no load of it is known to be within the SLO. */
  readonly ranked?: Ranked;
  readonly whyNot?: string;
  /** Dollars an hour for one replica, and for a million output tokens. */
  readonly price?: number;
  readonly tokenPrice?: number;
  readonly fleet?: Fleet;
}

/**
 * The cheapest first: by the fleet's price where there is a demand, and else by that of a token. Those whose evidence
 * is weaker than the recommendation's follow the others. Empty for a single kind of GPU.
 */
export function gpuOffersOf(findings: Findings): GpuOffer[] {
  const { best, ranking } = findings.answer;
  const named = [
    ...new Set([...ranking.flatMap(({ point }) => point.gpu ?? []), ...gpuNamesOf(findings.study)]),
  ];
  const gpus = uniqWith(named, isSameGpu);
  if (gpus.length < 2) return [];
  const offers = gpus.map((gpu): GpuOffer => {
    const names = named.filter((name) => isSameGpu(name, gpu));
    const own = ranking.filter(({ point }) => names.includes(point.gpu ?? ""));
    const proven = own.filter(({ result }) => result === "pass");
    const offered = (proven.length > 0 ? proven : own.filter(isWithinSlo)).map((ranked) => ({
      gpu,
      ranked,
      price: priceOf(ranked.point, findings),
      tokenPrice: costPerMillionTokens(ranked.point, findings),
      fleet: fleetOf(ranked, findings),
    }));
    // The ranking falls by objective, so where costs tie or are unknown, the first is the best.
    const choice = minBy(sortBy(offered, [({ ranked }) => Number(ranked !== best)]), costOf);
    return choice ?? { gpu, whyNot: whyNot(gpu, own, findings) };
  });
  const isWeaker = ({ ranked }: GpuOffer) =>
    !ranked ? 2 : Number(best?.result === "pass" && ranked.result !== "pass");
  return sortBy(offers, [isWeaker, costOf]);
}

export function costOf({ fleet, tokenPrice }: GpuOffer): number {
  return fleet?.pricePerHour ?? tokenPrice ?? Number.POSITIVE_INFINITY;
}

function whyNot(gpu: string, tried: readonly Ranked[], findings: Findings): string {
  const miss = championOf(tried);
  if (miss) return `no load tried is within the limits: ${miss.reasons[0]}`;
  const crash = crashesOf(findings).find(({ setup }) => isSameGpu(setup.gpu ?? "", gpu));
  return crash ? `its trials failed (${crash.cause})` : "not tried";
}
