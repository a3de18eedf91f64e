/** Cells that cannot start. A doubtful cell is kept, because one that is wrongly ruled out is never tried. */

import { formatNumber } from "../domain/phrases.js";
import { numberAt, type Setup } from "../domain/point.js";
import { isPair, SIDES } from "../domain/serving.js";
import { type Context, withFixedKnobs } from "../domain/study-context.js";
import { longestRequest, type Workload, workloadOf } from "../domain/workload.js";
import { engineTraitsOf } from "../engines/registry.js";
import { gpuOf } from "./gpus.js";
import { layoutOf, sidesOf } from "./layout.js";
import { memoryProblem } from "./memory.js";
import { type ModelSpec, modelOf } from "./models.js";
import { nodeProblem } from "./nodes.js";
import { weightFormatOf } from "./precision.js";

/** Why the cell certainly cannot start. Little is ruled out for a model or a GPU that is unknown. */
export function ruleOut(stated: Setup, context: Context): string | undefined {
  const setup = withFixedKnobs(stated, context);
  return nodeProblem(setup, context) ?? modelProblem(setup, context);
}

function modelProblem(setup: Setup, context: Context): string | undefined {
  const model = modelOf(setup, context);
  const gpu = gpuOf(setup, context);
  if (!model || !gpu || engineTraitsOf(setup).spillsToHost) return undefined;
  const { input_len = context.workload?.inputLen ?? 0, output_len = context.workload?.outputLen ?? 0 } =
    setup;
  // With a trace or a spread of lengths some requests fail and others do not, which only a run can weigh.
  const length = longestRequest(workloadOf({ ...setup, input_len, output_len }) as Workload);
  const problems = sidesOf(setup).map(
    (side) =>
      shardingProblem(side, model) ??
      memoryProblem(side, model, gpu, numberAt(setup, "max_model_len") ?? length),
  );
  const side = problems.findIndex((problem) => problem !== undefined);
  const layoutProblem =
    problems[side] && (isPair(setup) ? `on the ${SIDES[side]} side, ` : "") + problems[side];
  return budgetProblem(setup) ?? lengthProblem(setup, model, length) ?? layoutProblem;
}

function shardingProblem(setup: Setup, model: ModelSpec): string | undefined {
  // A TP that only follows from a count of GPUs is a guess.
  if (setup.tp === undefined && setup.pp === undefined) return undefined;
  const { tp, pp, ranks, expertParallel } = layoutOf({ tp: 1, ...setup }, model);
  const { heads, kvHeads, layers, experts, quantisationBlock: block } = model;
  if (heads % tp !== 0) return `TP ${tp} does not divide the model's ${heads} attention heads`;
  if (kvHeads % tp !== 0 && tp % kvHeads !== 0) {
    return `TP ${tp} neither divides the model's ${kvHeads} KV heads nor is a multiple of them`;
  }
  if (pp > layers) return `PP ${pp} is more than the model's ${layers} layers`;
  const [width, shards] = experts ? [experts.intermediate, tp * ranks] : [model.mlp.intermediate, tp];
  const cutsBlocks =
    block && shards > 1 && weightFormatOf(setup, model).bits === 8 && (width / shards) % block !== 0;
  if (cutsBlocks && !expertParallel) {
    const remedy = experts ? ", unless enable_expert_parallel keeps the experts whole" : "";
    return `TP ${shards} cuts a width of ${formatNumber(width)} into shards that are not whole FP8 blocks of ${block}${remedy}`;
  }
  return undefined;
}

function budgetProblem(setup: Setup): string | undefined {
  const { max_num_batched_tokens: budget, max_num_seqs: seqs = 0 } = setup;
  if (budget === undefined || !engineTraitsOf(setup).checksTokenBudget) return undefined;
  const stated = `max_num_batched_tokens ${formatNumber(budget)}`;
  if (budget < seqs) return `${stated} is below max_num_seqs ${formatNumber(seqs)}`;
  const limit = numberAt(setup, "max_model_len") ?? 0;
  return setup.enable_chunked_prefill === false && budget < limit
    ? `${stated} is below max_model_len ${formatNumber(limit)}, and chunked prefill is off`
    : undefined;
}

function lengthProblem(setup: Setup, model: ModelSpec, length: number): string | undefined {
  const stated = numberAt(setup, "max_model_len");
  const request = `a request of ${formatNumber(length)} tokens`;
  // A max_model_len beyond the model's own limit is taken to come with the rope scaling that it needs.
  if (stated !== undefined && stated > 0) {
    return length > stated ? `${request} is longer than max_model_len ${formatNumber(stated)}` : undefined;
  }
  return model.maxPositions !== undefined && length > model.maxPositions
    ? `${request} is longer than the model's context of ${formatNumber(model.maxPositions)}`
    : undefined;
}
