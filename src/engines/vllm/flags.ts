import { isEmptyObject, omit } from "es-toolkit";
import { knobOf, NO_CONNECTOR } from "../../domain/knobs.js";
import type { Cell, Setup } from "../../domain/point.js";
import { attentionRanks, copiesOf, speculates } from "../../domain/serving.js";
import { AUTO_CONTEXT, type Flag, type Flags } from "../engine.js";
import { DRAFT_KNOBS, draftOf, flagNameOf, isNone, negatableFlag, splitFlags } from "../flags.js";
import { offloadGibIn, transferConfigOf } from "./connectors.js";
import { mergeJsonFlags, objectIn } from "./json-flags.js";
import { KNOWN_FLAGS } from "./known-flags.js";

/** Flags for which `none` is a choice of its own. */
const TAKES_NONE = /^--(?:convert|fingerprint-mode|anthropic-disabled-thinking-effort)$/;

/** The keys of --speculative-config that are knobs. */
const DRAFT_KEYS = {
  method: "speculative_method",
  model: "speculative_model",
  num_speculative_tokens: "num_speculative_tokens",
};

/** vLLM has no flag for DP attention: its data-parallel ranks attend apart, and share the experts of all their GPUs. */
function layoutFlags(setup: Setup): Flag[] {
  const ranks = attentionRanks(setup);
  return [
    { name: "--tensor-parallel-size", value: (setup.tp ?? 1) / ranks },
    { name: "--data-parallel-size", value: ranks * copiesOf(setup) },
  ];
}

function draftFlags(setup: Setup): Flag[] {
  if (!speculates(setup)) return [];
  const { method, model, tokens } = draftOf(setup);
  return [
    {
      name: "--speculative-config",
      value: JSON.stringify({ method, model, num_speculative_tokens: tokens }),
    },
  ];
}

function readDraft({ speculative_config: whole, ...values }: Cell): Cell {
  const dotted = Object.keys(DRAFT_KEYS).map((key) => `speculative_config.${key}`);
  const config = objectIn(whole) ?? {};
  const knobs = Object.entries(DRAFT_KEYS)
    .map(([key, knob]) => [knob, values[`speculative_config.${key}`] ?? config[key]])
    .filter(([, value]) => value !== undefined && value !== null);
  const rest = omit(config, Object.keys(DRAFT_KEYS));
  return {
    ...omit(values, dotted),
    ...Object.fromEntries(knobs),
    ...(!isEmptyObject(rest) && { speculative_config: JSON.stringify(rest) }),
  };
}

export const flags: Flags = {
  names: {
    tp: "--tensor-parallel-size",
    pp: "--pipeline-parallel-size",
    dp: "--data-parallel-size",
    kv_connector: "--kv-transfer-config",
  },
  aliases: {
    "-tp": "--tensor-parallel-size",
    "-pp": "--pipeline-parallel-size",
    "-dp": "--data-parallel-size",
    "-ep": "--enable-expert-parallel",
    "-q": "--quantization",
    "-O": "--optimization-level",
    "-cc": "--compilation-config",
    "-ac": "--attention-config",
    "-sc": "--speculative-config",
    "--spec-method": "--speculative-method",
    "--spec-model": "--speculative-model",
    "--spec-tokens": "--num-speculative-tokens",
    "--disable-prefix-caching": "--no-enable-prefix-caching",
    "--disable-chunked-prefill": "--no-enable-chunked-prefill",
    "--disable-expert-parallel": "--no-enable-expert-parallel",
  },
  groups: [
    [["enable_dp_attention"], ["--tensor-parallel-size", "--data-parallel-size"]],
    [
      ["kv_connector", "kv_offloading_size"],
      ["--kv-transfer-config", "--kv-offloading-size", "--kv-offloading-backend"],
    ],
    [
      DRAFT_KNOBS,
      ["--speculative-config", "--speculative-method", "--speculative-model", "--num-speculative-tokens"],
    ],
  ],
  known: KNOWN_FLAGS,
  model: (model) => [model],

  write(knob, value, setup, { connectors }) {
    const name = flagNameOf(flags, knob);
    if (["tp", "dp", "enable_dp_attention"].includes(knob) && attentionRanks(setup) > 1)
      return layoutFlags(setup);
    if (DRAFT_KNOBS.includes(knob)) return draftFlags(setup);
    if (knob === "enable_dp_attention") return [];
    if (knob === "max_model_len" && value === AUTO_CONTEXT) return [{ name, value: "auto" }];
    // --kv-offloading-size would overwrite a connector's JSON, so beside a connector the size stands in the JSON.
    const { kv_connector: connector } = setup;
    if (connector !== undefined && (knob === "kv_connector" || knob === "kv_offloading_size")) {
      if (connector === NO_CONNECTOR) return [];
      return [{ name: "--kv-transfer-config", value: transferConfigOf(connector, connectors, setup) }];
    }
    // A key of a JSON flag always takes a value.
    if (name.includes(".")) return [{ name, value: String(value) }];
    if (isNone(value) && !TAKES_NONE.test(name)) return [];
    // These are off by default in every release, while older ones lack their off form.
    if (value === false && (knob === "enforce_eager" || knobOf(knob)?.neutral === false)) return [];
    return value === false && name.endsWith("-config") ? [] : negatableFlag(name, value);
  },

  merge: (written, { args = [] }) => mergeJsonFlags(written, splitFlags(flags, args)),

  read(values) {
    const size = offloadGibIn(values);
    return { ...readDraft(values), ...(size !== undefined && { kv_offloading_size: size }) };
  },

  restate({ dp = 1, ...values }, knobs) {
    if (dp === 1 || knobs.includes("dp") || !knobs.includes("enable_dp_attention")) return undefined;
    const tp = values.tp ?? 1;
    return { ...values, tp: tp * dp, enable_dp_attention: true, ...(tp > 1 && { dp }) };
  },
};
