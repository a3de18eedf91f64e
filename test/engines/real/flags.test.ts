/** What slotune writes and expects, held against the installed engines' own parsers and source. */
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { uniqBy } from "es-toolkit";
import { describe, expect, it } from "vitest";
import { parse, parseAllDocuments } from "yaml";
import { KNOBS } from "../../../src/domain/knobs.js";
import { AUTO_CONTEXT, USUAL_DEFAULTS } from "../../../src/engines/engine.js";
import { processesOf } from "../../../src/engines/processes.js";
import { readSettings } from "../../../src/engines/read-flags.js";
import { ENGINES as KNOWN } from "../../../src/engines/registry.js";
import { CONNECTOR_NAMES, SIDE_PORTS } from "../../../src/engines/vllm/connectors.js";
import { batchDefaults } from "../../../src/engines/vllm/traits.js";
import { exportDeployment } from "../../../src/export/export.js";
import { installedRelease } from "../../../src/launch/runner/installed.js";
import { closed, findingsOf } from "../../report/findings.js";
import { cellsOfEveryRule } from "../../support/default-spaces.js";
import { ENGINES, hasEngines, isolated, MODEL, STANDIN } from "../../support/real-engines.js";

const TEXTS = {
  kv_connector: ["none", "offloading"],
  kv_cache_dtype: ["auto", "fp8", "fp8_e5m2"],
  quantization: ["none", "fp8", "awq"],
  speculative_method: ["none", "ngram", "eagle", "eagle3", "mtp"],
  speculative_model: ["org/head"],
};
const SAMPLES = { flag: [true, false], count: [16], amount: [0, 2], share: [0.85] };

/** Each value of each row of the table. A pair's rows are tried in a pair. */
const TABLE = Object.entries(KNOBS)
  .filter(([knob, row]) => !("descriptive" in row) && knob !== "gpus")
  .flatMap(([knob, { type }]) =>
    (TEXTS[knob] ?? SAMPLES[type]).map((value) => ({
      ...{ tp: 2, ...(/^(prefill|decode)_/.test(knob) && { prefill_workers: 1 }) },
      [knob]: value,
    })),
  );
const WHOLE = {
  tp: 4,
  enable_dp_attention: true,
  enable_expert_parallel: true,
  enforce_eager: true,
  enable_prefix_caching: false,
};
const DRAFT = { speculative_method: "eagle3", speculative_model: "org/head", num_speculative_tokens: 2 };
const SHARED = [
  ...[WHOLE, DRAFT, { kv_connector: "offloading", kv_offloading_size: 8 }],
  ...["nixl", "mooncake", "offloading"].map((kv_connector) => ({ prefill_workers: 1, kv_connector })),
];
const OWN = {
  vllm: [
    ...CONNECTOR_NAMES.map((kv_connector) => ({ kv_connector })),
    { max_model_len: AUTO_CONTEXT },
    { kv_connector: "lmcache", kv_offloading_size: 8 },
    { "compilation_config.cudagraph_mode": "PIECEWISE", speculative_config: "none", async_scheduling: false },
  ],
  sglang: [
    { mem_fraction_static: 0.8, schedule_policy: "lpm", enable_torch_compile: false, dllm_fdfo: false },
  ],
};
/** Messages of releases before the installed one. */
const OLDER = [/warming up sampler/];

/** The words after the program, in every container of an exported file that runs the engine. */
function exportedCommands(kind, cell, folder) {
  const point = closed({ ...cell, engine: kind, model: MODEL }, 8, 100, 500);
  const exported = (format) => exportDeployment(findingsOf([point]), format, { force: true });
  const services = Object.values(parse(exported("compose")).services).map(({ entrypoint, command }) => [
    ...entrypoint,
    ...command,
  ]);
  const pods = parseAllDocuments(exported("kubernetes"))
    .flatMap((document) => document.toJS().spec?.template?.spec.containers ?? [])
    .map(({ command, args }) => [...command, ...args]);
  const { program } = KNOWN[kind];
  const own = [...services, ...pods].filter((argv) => program.every((word, i) => argv[i] === word));
  const commands = own.map((argv) => argv.slice(program.length).map(String));
  if (kind !== "vllm" || cell.prefill_workers) return commands;
  const path = join(folder, `${Object.keys(cell).join("-")}.yaml`);
  writeFileSync(path, exported("vllm-config"));
  return [...commands, ["--config", path]];
}

describe.skipIf(!hasEngines)("the installed", { timeout: 600_000 }, () => {
  it.each(["vllm", "sglang"])(
    "%s takes every flag that slotune writes, the default space's values too, and says what slotune expects",
    async (kind) => {
      const engine = KNOWN[kind];
      const site = await isolated({ PYTHONPATH: kind === "sglang" ? join(ENGINES, "sglang-only") : "" });
      const commandsOf = (cell) =>
        processesOf({ kind }, { model: MODEL, ...cell })
          .filter(({ role }) => role !== "router")
          .map(({ argv }) => argv.slice(engine.program.length));
      const [bare, whole, draft] = [{}, WHOLE, DRAFT].flatMap(commandsOf);
      const unasked = await cellsOfEveryRule(kind);
      const commands = [
        ...[bare, whole, draft, [...bare, "--no-such-flag"]],
        [...bare, ...engine.nodes.flags({ count: 2, rank: 1, head: "head" }, { tp: 16 })],
        [...bare, ...(engine.forTrials.args ?? [])],
        ...[...TABLE, ...SHARED, ...OWN[kind]].flatMap(commandsOf),
        ...uniqBy(unasked.flatMap(commandsOf), String),
        ...SHARED.flatMap((cell) => exportedCommands(kind, cell, site.cwd)),
      ];
      writeFileSync(join(site.cwd, "questions.json"), JSON.stringify(commands));
      const asked = await site.run([
        "python3",
        join(STANDIN, "ask_engine.py"),
        kind,
        "questions.json",
        "answers.json",
      ]);
      expect(asked.exitCode, asked.stderr).toBe(0);
      const { parsed, flags, texts, batches, shares, compileKeys } = JSON.parse(
        readFileSync(join(site.cwd, "answers.json"), "utf8"),
      );

      const refused = commands.flatMap((argv, i) =>
        parsed[i].error ? [[argv.at(-1), parsed[i].error]] : [],
      );
      expect.soft(refused).toEqual([["--no-such-flag", expect.stringContaining("unrecognized arguments")]]);

      // What the engine understood, read back through the same tables.
      const [usual, wholeRead, draftRead] = parsed
        .slice(0, 3)
        .map(({ values }) => readSettings(kind, values));
      expect
        .soft(engine.flags.restate?.(wholeRead, ["enable_dp_attention"]) ?? wholeRead)
        .toMatchObject(WHOLE);
      expect.soft(draftRead).toMatchObject(DRAFT);
      const differing = Object.entries(USUAL_DEFAULTS).filter(
        ([knob, value]) => (usual[knob] ?? value) !== value,
      );
      expect.soft(differing).toEqual([]);
      for (const { name, memoryGb, ...limits } of batches ?? [])
        expect.soft(batchDefaults({ name, memoryGb })).toEqual(limits);
      const engine_version = await installedRelease({ kind, command: [join(STANDIN, "bin/python3")] }, ".");
      expect.soft(engine_version).toBe({ vllm: "0.35.0", sglang: "1.0.1" }[kind]);
      const shareWith = (isOn) =>
        engine.traits.memory({ engine_version, enable_extensible_kv_cache: isOn }).share;
      if (shares) expect.soft([undefined, false].map(shareWith)).toEqual(shares);

      const names = flags.flatMap((flag) => flag.names);
      const long = names.filter((name) => /^--(?!no-|help$)/.test(name)).map((name) => name.slice(2));
      expect.soft(engine.flags.known.trim().split(/\s+/)).toEqual([...new Set(long)].sort());
      const aliases = Object.keys(engine.flags.aliases).filter((alias) => !/^(?:-O|--[tpd]p)$/.test(alias));
      expect.soft(aliases.filter((alias) => !names.includes(alias))).toEqual([]);
      // `none` leaves a flag out, except where the engine has it as a choice that is not its default.
      const takeNone = flags.filter(
        ({ choices, default: value }) => choices.includes("none") && value !== "none" && value !== null,
      );
      const written = takeNone.map(
        ({ names: [name] }) => commandsOf({ [name.slice(2).replaceAll("-", "_")]: "none" })[0],
      );
      expect.soft(written.filter((argv) => !argv.includes("none"))).toEqual([]);

      const { symptoms, wrappers, overrides, fatal, compiled, kvTokens } = engine.log;
      const patterns = [...symptoms, ...wrappers]
        .map(([pattern]) => pattern)
        .concat(
          overrides.map(([, pattern]) => pattern),
          fatal,
          compiled,
        );
      const inSource = (pattern) => texts.some((text) => pattern.test(text));
      // What follows `.*` is the text of another error.
      const alternatives = patterns
        .filter((pattern) => pattern instanceof RegExp && !OLDER.some((old) => old.test(pattern.source)))
        .flatMap(({ source, flags: modes }) =>
          source.split(/\|(?![^(]*\))/).map((one) => new RegExp(one.split(".*")[0], modes)),
        );
      expect.soft(alternatives.filter((pattern) => !inSource(pattern))).toEqual([]);
      expect.soft(texts.some((text) => kvTokens(text) === 1)).toBe(true);

      // vLLM's count of HTTP requests comes from prometheus_fastapi_instrumentator, and its CPU time from prometheus_client.
      const metrics = Object.values(engine.metrics)
        .map(([newest]) => newest.replace(/\{.*|_total$|_total\{.*|_count$|_sum$/, ""))
        .filter((name) => name !== "http_requests" && name !== "process_cpu_seconds");
      expect
        .soft(metrics.filter((name) => !texts.includes(name) && !texts.includes(`${name}_total`)))
        .toEqual([]);
      const paths = [engine.server.infoPages[0], ...engine.server.resetPaths].map(
        (path) => `/${path.split("?")[0]}`,
      );
      expect.soft(paths.filter((path) => !texts.includes(path))).toEqual([]);
      if (compileKeys) {
        // So these ports must be the same at each launch, while enabling resets costs no compilation.
        expect
          .soft(compileKeys)
          .toEqual(expect.arrayContaining(Object.values(SIDE_PORTS).map(({ variable }) => variable)));
        expect
          .soft(Object.keys(engine.forTrials.resetEnv).filter((name) => compileKeys.includes(name)))
          .toEqual([]);
      }
    },
  );
});
