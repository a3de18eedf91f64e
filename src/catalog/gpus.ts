/** GPU figures, with dense peaks. docs/simulator.md gives their sources and marks those that are unconfirmed. */

import { uniqBy } from "es-toolkit";
import type { Setup } from "../domain/point.js";
import type { Context } from "../domain/study-context.js";
import type { CustomGpu } from "../domain/study-schema.js";

export interface GpuSpec {
  readonly name: string;
  /** As on the label. */
  readonly memoryGb: number;
  /** As the driver reports it, which is what an engine divides up. */
  readonly memoryBytes: number;
  readonly bandwidthGbS: number;
  /** Dense 16-bit tensor peak. */
  readonly tflops: number;
  readonly fp8Tflops?: number;
  readonly fp4Tflops?: number;
  /** Per GPU, in one direction. */
  readonly interconnectGbS: number;
  /** Between one GPU and its host's memory, in one direction. */
  readonly hostLinkGbS: number;
  readonly gpusPerNode: number;
  /** The most GPUs that the interconnect joins. More than these talk over the network. */
  readonly linkedGpus: number;
  readonly vendor: "nvidia" | "amd";
  /** The name has words beside this catalog entry's, as that of a laptop's edition does. */
  readonly isNearName?: boolean;
}

type Row = readonly [
  name: string,
  spelling: RegExp,
  memoryGb: number,
  reportedMib: number | undefined,
  bandwidthGbS: number,
  interconnectGbS: number,
  tflops: number,
  fp8Tflops?: number,
  fp4Tflops?: number,
];

/** Of the rows that a name matches, one with the stated size is taken, or else the first. */
const ROWS: readonly Row[] = [
  ["H100 PCIe", /\bh100 .*pcie/, 80, 81_559, 2000, 64, 756, 1513],
  ["H100 NVL", /\bh100 .*nvl\b/, 94, 95_830, 3900, 300, 835, 1670],
  ["H100 SXM", /\bh100\b/, 80, 81_559, 3350, 450, 989, 1979],
  ["H200 NVL", /\bh200 .*(nvl|pcie)\b/, 141, 143_771, 4800, 450, 835, 1670],
  ["GH200", /\bgh200\b/, 96, 97_871, 4000, 450, 989, 1979],
  ["GH200 144GB", /\bgh200\b/, 144, 146_831, 4900, 450, 989, 1979],
  ["H200 SXM", /\bh200\b/, 141, 143_771, 4800, 450, 989, 1979],
  ["H800", /\bh800\b/, 80, 81_559, 3350, 200, 989, 1979],
  ["H20", /\bh20\b/, 96, 97_871, 4000, 450, 148, 296],
  ["A100 80GB PCIe", /\ba100 .*pcie/, 80, 81_920, 1935, 32, 312],
  ["A100 40GB PCIe", /\ba100 .*pcie/, 40, 40_960, 1555, 32, 312],
  ["A100 80GB", /\ba100\b/, 80, 81_920, 2039, 300, 312],
  ["A100 40GB", /\ba100\b/, 40, 40_960, 1555, 300, 312],
  ["L40S", /\bl40 ?s\b/, 48, 46_068, 864, 32, 362, 733],
  ["L40", /\bl40\b(?! s\b)/, 48, 46_068, 864, 32, 181, 362],
  ["L20", /\bl20\b/, 48, 46_068, 864, 32, 119.5, 239],
  ["RTX A6000", /\b(rtx)?a6000\b(?! ada)/, 48, 49_140, 768, 32, 154.8],
  ["L4", /\bl4\b/, 24, 23_034, 300, 32, 121, 242],
  ["A40", /\ba40\b/, 48, 46_068, 696, 32, 149.7],
  ["A10G", /\ba10 ?g\b/, 24, 23_028, 600, 32, 70],
  ["A10", /\ba10\b/, 24, 23_028, 600, 32, 125],
  ["V100", /\bv100/, 32, 32_768, 900, 150, 125],
  ["V100 16GB", /\bv100\b/, 16, 16_384, 900, 150, 125],
  ["T4", /\bt4\b/, 16, 15_360, 320, 16, 65],
  ["RTX 4090", /\b(rtx)?4090\b/, 24, 24_564, 1008, 32, 165.2, 330.3],
  ["RTX 5090", /\b(rtx)?5090\b/, 32, 32_607, 1792, 64, 209.5, 419, 1676],
  ["RTX PRO 6000", /pro ?6000|6000 (pro|blackwell)/, 96, 97_887, 1792, 64, 503.8, 1008, 2015],
  ["B200", /\bb200\b/, 180, 183_359, 7700, 900, 2250, 4500, 9000],
  ["GB200", /\bgb200\b/, 186, 189_471, 8000, 900, 2500, 5000, 10_000],
  ["B300", /\bb300\b/, 288, 275_040, 7750, 900, 2250, 4500, 14_000],
  ["GB300", /\bgb300\b/, 288, 284_208, 8000, 900, 2500, 5000, 15_000],
  ["MI300X", /\bmi ?300 ?x\b/, 192, undefined, 5300, 448, 1307, 2610],
  ["MI325X", /\bmi ?325 ?x\b/, 256, undefined, 6000, 448, 1307, 2610],
  ["MI355X", /\bmi ?355 ?x\b/, 288, undefined, 8000, 538, 2500, 5000, 10_000],
];

export const GPU_NAMES: readonly string[] = ROWS.map(([name]) => name);

/** PCIe 4, the slowest link that a current server has. */
const DEFAULT_INTERCONNECT_GB_S = 32;
/** Words of a GPU's name that say nothing about its speed, or nothing that the rows do not tell apart. */
const PLAIN_WORD =
  /^(sxm\d?|pcie|nvl\d*|oam|hbm\de?|\d+(gi?b?)?|gi?b|x\d+|amd|instinct|geforce|rtx|hgx|dgx|gpu|tensor|core|blackwell|server|workstation|edition|)$/;
const MIB = 2 ** 20;

/** Tolerates the spellings of drivers, clouds and people. A stated size, as in `H100 64GB`, is honoured. */
export function findGpu(name: string, context?: Context): GpuSpec | undefined {
  const words = wordsOf(name);
  if (context?.gpu && wordsOf(context.gpu.name) === words) return customGpu(context.gpu);
  // A MIG slice has only a part of the card's units.
  if (/\bmig\b/.test(words)) return undefined;
  // The 480 GB in a GH200's name are its CPU's.
  const size = /\b(\d+) ?gi?b?\b/.exec(words.replace(/\ba10 g\b|(?<=gh200 )(120|240|480) ?gb/, ""))?.[1];
  const matches = ROWS.filter(([, spelling]) => spelling.test(words));
  const row = matches.find(([, , memoryGb]) => memoryGb === Number(size)) ?? matches[0];
  // A list such as `h100,h200` is no one GPU.
  if (row === undefined || uniqBy(matches, ([known]) => familyOf(known)).length > 1) return undefined;
  const [
    known,
    spelling,
    memoryGb,
    reportedMib,
    bandwidthGbS,
    interconnectGbS,
    tflops,
    fp8Tflops,
    fp4Tflops,
  ] = row;
  const statedGb = Number(size) || memoryGb;
  const scale = statedGb / memoryGb;
  return {
    name: scale === 1 ? known : `${known.replace(/ \d+GB/, "")} ${statedGb}GB`,
    memoryGb: statedGb,
    memoryBytes: (reportedMib ?? memoryGb * 1024) * MIB * scale,
    // A smaller edition has fewer memory stacks, and each stack brings its own bandwidth.
    bandwidthGbS: bandwidthGbS * Math.min(1, scale),
    interconnectGbS,
    tflops,
    fp8Tflops,
    fp4Tflops,
    ...platformOf(known, fp8Tflops !== undefined && interconnectGbS > DEFAULT_INTERCONNECT_GB_S),
    isNearName: !words
      .replace(spelling, " ")
      .split(" ")
      .every((word) => PLAIN_WORD.test(word)),
  };
}

/** `H100 PCIe` is an edition of the H100. */
function familyOf(known: string): string | undefined {
  return known.split(/ (?=\d+GB|SXM|PCIe|NVL)/)[0];
}

/**
 * Whether a card, as its driver names it, is the GPU that a study names. `edition`: the name fits it, but the catalog takes
 * that name for another edition, as with `h100` and an H100 PCIe. A name that the catalog lacks cannot be checked.
 */
export function matchCard(named: string | undefined, card: string): "same" | "edition" | "other" {
  const [wanted, found] = [findGpu(named ?? ""), findGpu(card)];
  if (!wanted || wanted.name === found?.name) return "same";
  if (!found || familyOf(wanted.name) !== familyOf(found.name)) return "other";
  const words = wordsOf(`${named}`);
  const form = /sxm|pcie|nvl/.exec(words)?.[0];
  const hasForm = !form || (/pcie|nvl/.exec(found.name.toLowerCase())?.[0] ?? "sxm") === form;
  const hasSize = !/\b\d+ ?gi?b?\b/.test(words) || wanted.memoryGb === found.memoryGb;
  return hasForm && hasSize ? "edition" : "other";
}

/** Grace superchips reach their host over NVLink, and the Blackwell ones fill a rack of 72. Others use PCIe 4 or 5. */
function platformOf(name: string, hasPcie5: boolean) {
  const [isGrace, isRack] = [/^G[HB]\d/.test(name), /^GB\d/.test(name)];
  return {
    hostLinkGbS: isRack ? 225 : isGrace ? 450 : hasPcie5 ? 64 : 32,
    gpusPerNode: isRack ? 4 : isGrace ? 1 : 8,
    linkedGpus: isRack ? 72 : isGrace ? 1 : 8,
    vendor: /^MI\d|\bamd\b/i.test(name) ? ("amd" as const) : ("nvidia" as const),
  };
}

/** The setup's GPU, or else the one that the study describes. */
export function gpuOf(setup: Setup, context: Context): GpuSpec | undefined {
  const gpu = findGpu(String(setup.gpu ?? context.gpu?.name ?? ""), context);
  const { gpusPerNode } = context;
  if (!gpu || gpusPerNode === undefined) return gpu;
  // Only in a rack do the GPUs' own links reach past a node.
  return { ...gpu, gpusPerNode, linkedGpus: gpu.linkedGpus > gpu.gpusPerNode ? gpu.linkedGpus : gpusPerNode };
}

/** `8xH100-SXM5_80GB` becomes `h100 sxm5 80gb`. */
function wordsOf(name: string): string {
  return name
    .toLowerCase()
    .replace(/nvidia|tesla|\b\d+ ?[x×](?= ?[a-z])/g, " ")
    .replace(/sxm|pcie|nvl|(?<=\d)x\d+\b/g, " $&")
    .replace(/[^a-z0-9]+/g, " ")
    .trim();
}

function customGpu(gpu: CustomGpu): GpuSpec {
  return {
    name: gpu.name,
    memoryGb: gpu.memory_gb,
    memoryBytes: gpu.memory_gb * 1024 * MIB,
    bandwidthGbS: gpu.bandwidth_gb_s,
    tflops: gpu.tflops,
    fp8Tflops: gpu.fp8_tflops,
    interconnectGbS: gpu.interconnect_gb_s ?? DEFAULT_INTERCONNECT_GB_S,
    ...platformOf(gpu.name, false),
  };
}
