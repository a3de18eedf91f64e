/**
 * The parameters of a calibration. Each is the logarithm of a factor on one or more coefficients, for all
 * points or for those with one label (a model, a GPU, an engine build, a layout and so on). Every factor is pulled
 * toward 1, so a label without points gets what all the others share.
 */

import { KNOWN_KNOBS, knobOf, NO_CONNECTOR } from "../../domain/knobs.js";
import { cellOf, type Setup } from "../../domain/point.js";
import { speculates } from "../../domain/serving.js";
import {
  COEFFICIENT_NAMES,
  COEFFICIENTS,
  type CoefficientName,
  type Coefficients,
} from "../cost/coefficients.js";
import type { FitPoint } from "./fit-points.js";

/** The power to which a factor is raised on each coefficient. Rates fall when times rise. */
type Powers = Readonly<Partial<Record<CoefficientName, number>>>;

export interface Factor {
  readonly powers: Powers;
  /** Only a factor that applies to every point has a name: its one coefficient, or `overall` for all times together. */
  readonly name?: CoefficientName | "overall";
  /** Absent when it applies to every point. */
  readonly label?: string;
  /** The prior standard deviation of its logarithm. */
  readonly priorSd: number;
}

const MEMORY: Powers = { weight_bandwidth: -1, expert_bandwidth: -1, kv_bandwidth: -1, activation_passes: 1 };
const ARITHMETIC: Powers = { matmul_rate: -1, attention_rate: -1 };
const HOST: Powers = { layer_ms: 1, sequence_ms: 1, launch_ms: 1, request_ms: 1 };
const PREFILL_HOST: Powers = { launch_ms: 1, request_ms: 1 };
const LINK: Powers = { link_bandwidth: -1, all_reduce_ms: 1 };
const EVERYTHING: Powers = { ...MEMORY, ...ARITHMETIC, ...HOST, ...LINK };

type FactorPriors = readonly (readonly [Powers, priorSd: number])[];

const FIRST_TOKEN: FactorPriors = [
  [PREFILL_HOST, 0.35],
  [{ delay_steps: 1 }, 0.5],
  [{ admission_lag: 1 }, 0.7],
  [{ cold_start_ms: 1 }, 0.7],
];

/** Even with its size known, a fallback model's attention and cache may be several times off. */
function fallbackModel(priorSd: number): FactorPriors {
  return [
    [{ ...MEMORY, ...ARITHMETIC }, priorSd],
    [HOST, priorSd],
    [ARITHMETIC, priorSd],
    [{ kv_bandwidth: -1 }, 1],
    [{ attention_rate: -1 }, 1],
    [{ kv_capacity: 1 }, 1],
  ];
}

/** Catalog entries differ in efficiency by tens of percent; fallback hardware, or a connector, by whole factors. */
const LABEL_FACTORS = {
  "known model": [
    [MEMORY, 0.15],
    [ARITHMETIC, 0.15],
    [HOST, 0.15],
  ],
  "sized model": fallbackModel(0.3),
  "unknown model": fallbackModel(0.8),
  "known GPU": [
    [MEMORY, 0.15],
    [ARITHMETIC, 0.25],
    [HOST, 0.25],
    [LINK, 0.5],
  ],
  "unknown GPU": [
    [EVERYTHING, 0.8],
    [MEMORY, 0.5],
    [ARITHMETIC, 0.7],
    [LINK, 1],
    [{ kv_capacity: 1 }, 1],
  ],
  build: [[MEMORY, 0.1], [ARITHMETIC, 0.15], [HOST, 0.25], [{ expert_spread: 1 }, 0.2], ...FIRST_TOKEN],
  /** Each format has kernels of its own. */
  format: [
    [MEMORY, 0.15],
    [ARITHMETIC, 0.2],
    [{ layer_ms: 1 }, 0.2],
    [PREFILL_HOST, 0.2],
  ],
  layout: [[MEMORY, 0.1], [ARITHMETIC, 0.25], [{ layer_ms: 1 }, 0.1], ...FIRST_TOKEN],
  speculation: [[{ acceptance_odds: 1 }, 0.3], ...FIRST_TOKEN],
  connector: [
    [{ connector_step_ms: 1 }, 1.5],
    [{ connector_token_ms: 1 }, 1.5],
  ],
  /** What one launch did differently, for reasons that the points do not state. */
  cell: [
    [{ layer_ms: 1 }, 0.08],
    [ARITHMETIC, 0.06],
    [PREFILL_HOST, 0.12],
    [{ cold_start_ms: 1 }, 0.5],
  ],
} satisfies Record<string, FactorPriors>;
const OVERALL: Factor = { name: "overall", powers: EVERYTHING, priorSd: 0.2 };

const FORMAT_KNOBS = ["precision", "quantization", "kv_cache_dtype"];
const LAYOUT_KNOBS = KNOWN_KNOBS.filter((knob) => /_(expert_parallel|dp_attention)$/.test(knob));

/** A point's labels, starting with its model and its GPU. A label's first word is its kind. */
export function labelsOf(setup: Setup): FitPoint["labels"] {
  const cell = Object.entries(cellOf(setup)).sort(([a], [b]) => a.localeCompare(b));
  const words = (knobs: typeof cell) =>
    knobs.map(([knob, value]) => `${knob}=${value}`).join(" ") || "unstated";
  return [
    `model ${setup.model ?? "unstated"}`,
    `GPU ${setup.gpu ?? "unstated"}`,
    `build ${words(cell.filter(([knob]) => !knobOf(knob)?.simulated))}`,
    `connector ${setup.kv_connector ?? NO_CONNECTOR}`,
    `speculation ${speculates(setup) ? (setup.speculative_method ?? "on") : "off"}`,
    ...FORMAT_KNOBS.map((knob) => `format ${knob}=${setup[knob] ?? "unstated"}`),
    ...LAYOUT_KNOBS.filter((knob) => setup[knob]).map((knob) => `layout ${knob}`),
    `cell ${words(cell)}`,
  ];
}

/** Each coefficient that some point uses, then the factors of each label that varies or stands for a guess. */
export function factorsFor(subjects: readonly FitPoint[]): Factor[] {
  const used = new Set(subjects.flatMap(({ uses }) => uses));
  const shared = COEFFICIENT_NAMES.filter((name) => used.has(name)).map(
    (name): Factor => ({ name, powers: { [name]: 1 }, priorSd: COEFFICIENTS[name].priorSd }),
  );
  const varies = (label: string) => subjects.some(({ labels }) => !labels.includes(label));
  const kinds = new Map<string, keyof typeof LABEL_FACTORS>();
  for (const { labels, hardware, uses } of subjects) {
    const [model, gpu, ...others] = labels;
    if (hardware.modelIs !== "known" || varies(model)) kinds.set(model, `${hardware.modelIs} model`);
    if (!hardware.gpuIsKnown || varies(gpu))
      kinds.set(gpu, hardware.gpuIsKnown ? "known GPU" : "unknown GPU");
    for (const label of others) {
      const kind = label.split(" ", 1)[0] as keyof typeof LABEL_FACTORS;
      if (kind === "connector" ? uses.includes("connector_step_ms") : varies(label)) kinds.set(label, kind);
    }
  }
  const own = [...kinds].flatMap(([label, kind]) =>
    LABEL_FACTORS[kind].map(([powers, priorSd]) => ({ powers, label, priorSd })),
  );
  const hasEffect = ({ powers }: Factor) =>
    Object.keys(powers).some((name) => used.has(name as CoefficientName));
  return [...shared, OVERALL, ...own.filter(hasEffect)];
}

export function appliesTo({ label }: Factor, labels: readonly string[]): boolean {
  return label === undefined || labels.includes(label);
}

/** The profile's coefficients, times each factor that applies. */
export function coefficientsAt(
  factors: readonly Factor[],
  logs: readonly number[],
  { profile, labels }: { readonly profile: Coefficients; readonly labels: readonly string[] },
): Coefficients {
  const scaled: Record<CoefficientName, number> = { ...profile };
  factors.forEach((factor, k) => {
    if (!appliesTo(factor, labels)) return;
    const size = Math.exp(logs[k] ?? 0);
    for (const name in factor.powers) {
      const key = name as CoefficientName;
      scaled[key] *= factor.powers[key] === 1 ? size : 1 / size;
    }
  });
  return scaled;
}
