/** The commands, their flags and their help. Each command's code is loaded only when it runs. */
import { existsSync } from "node:fs";
import { Command, Option } from "commander";
import { InputError, nearestWord } from "../domain/errors.js";
import { TOOL_VERSION } from "../io/package-files.js";
import { type FlagName, type Flags, optionFor } from "./options.js";

const SUBJECT: FlagName[] = ["model", "modelConfig", "precision", "gpu"];
const WORKLOAD: FlagName[] = [
  "inputLen",
  "outputLen",
  "prefixLen",
  "lengthSpread",
  "burstiness",
  "prefixes",
  "turns",
  "thinkTime",
  "dataset",
  "trace",
  "traceLoad",
];
const TRAFFIC: FlagName[] = ["rate", "concurrency", "requests"];
const PICKING: FlagName[] = ["where", "set", "column"];
const PRODUCTION: FlagName[] = ["prometheus", "tenant", "window", "until", "label"];
const ENGINE: FlagName[] = ["engine", "engineArgs", "engineConfig"];
const SIZING: FlagName[] = ["baseline", "demand", "routing", "gpuPrice"];
const TOLERANCES: FlagName[] = ["tolerance", "metricTolerance"];

type Action = (...args: never) => unknown;

const init = () => import("./init.js");
const runs = () => import("./run-commands.js");
const data = () => import("./data-commands.js");
const trials = () => import("./trial-commands.js");

function equip(
  command: Command,
  groups: Readonly<Record<string, readonly FlagName[]>>,
  examples: readonly string[],
): Command {
  for (const [heading, names] of Object.entries(groups)) {
    for (const name of names) command.addOption(optionFor(name).helpGroup(`${heading}:`));
  }
  return command.addHelpText("after", `\nExamples:\n${examples.map((line) => `  ${line}`).join("\n")}`);
}

/** Loads a command's code when it runs, and calls it with its arguments and then its flags, from either side of its name. */
function lazily<Name extends string>(load: () => Promise<Record<NoInfer<Name>, Action>>, name: Name) {
  return async function (this: Command) {
    const action = (await load())[name] as (...args: unknown[]) => unknown;
    await action(...this.processedArgs, { ...this.parent?.opts(), ...this.opts() });
  };
}

export function buildProgram(): Command {
  const program = new Command("tune")
    .description("Finds the LLM serving configuration that serves the most per GPU within an SLO.")
    .version(TOOL_VERSION)
    .enablePositionalOptions()
    .exitOverride()
    .configureOutput({ outputError: () => {} });
  const add = (usage: string, summary: string, names: readonly FlagName[], examples: readonly string[]) =>
    equip(program.command(usage).description(summary), { Options: names }, examples);

  equip(
    program.argument("[results...]", "benchmark files or folders to recommend from"),
    {
      Options: ["slo", "config", "objective", ...PICKING, "seed", "json"],
      "Model, hardware and workload": [...SUBJECT, "gpus", "gpusPerNode", ...WORKLOAD],
      Trials: [
        "replay",
        ...ENGINE,
        "url",
        "maxRate",
        "maxConcurrency",
        "endpoint",
        "timeout",
        "soak",
        "budget",
        "from",
        "parallel",
        "launcher",
        "dryRun",
      ],
      Kubernetes: ["deployment", "podTemplate", "container", "context", "namespace", "image"],
      "Your traffic": PRODUCTION,
      "Simulator trust": ["trust", ...TOLERANCES],
      Report: SIZING,
    },
    [
      "tune --slo 'ttft_p95<500'             ./tune.yaml, or else the bundled example",
      "tune --slo 'ttft_p95<500' results/    recommend from results that you have",
      "tune --slo 'ttft_p95<500' --model Qwen/Qwen3-8B --gpu h100 --gpus 4 \\",
      "     --input-len 1024 --output-len 256    plan with no measurements",
      "tune --config tune.yaml --engine vllm     launch, measure, repeat",
    ],
  )
    .option("--out <dir>", "the run directory (default: a new one under runs/)")
    .addHelpText(
      "after",
      "\nExit codes: 0 met, 3 not met, 4 unproven, 2 bad input, 1 other failure, 130 interrupted.",
    )
    .action(async (paths: string[], flags: Flags) => {
      refuseMistypedCommand(program, paths[0]);
      await (await runs()).tuneCommand(paths, flags);
    });

  add(
    "resume <run>",
    "carry a run on, with new results if you have them",
    [
      "budget",
      "parallel",
      "context",
      "set",
      "column",
      "config",
      "model",
      "inputLen",
      "outputLen",
      "trace",
      "json",
      "add",
    ],
    ["tune resume runs/qwen-1 --budget 50", "tune resume runs/qwen-1 --add result.json --set tp=2"],
  ).action(lazily(runs, "resumeCommand"));

  add(
    "report <run>",
    "show a run's report, for its own SLO or another",
    ["slo", "objective", ...SIZING, "json"],
    ["tune report runs/qwen-1", "tune report runs/qwen-1 --slo 'ttft_p99<2s' --demand 40 --out other.html"],
  )
    .addOption(
      new Option("--format <name>", "default: by --out's extension, else terminal").choices([
        "terminal",
        "markdown",
        "html",
      ]),
    )
    .option("--out <file>", "write it to this file")
    .action(lazily(runs, "reportCommand"));

  add(
    "verify <run>",
    "measure a run's recommendation again, say after an upgrade",
    [...ENGINE, "url", "soak", "json"],
    ["tune verify runs/qwen-1", "tune verify runs/qwen-1 --url http://127.0.0.1:8000"],
  ).action(lazily(runs, "verifyCommand"));

  add(
    "check <run>",
    "say whether the SLO holds in production, and how much room is left",
    [...PRODUCTION, "slo", "json"],
    ["tune check runs/qwen-1 --prometheus http://prometheus:9090 --window 1h"],
  ).action(lazily(() => import("./check-command.js"), "checkCommand"));

  add(
    "compare <before> <after>",
    "say whether capacity got worse between two runs or result files",
    ["slo", "config", "model", ...PICKING, "margin", "json"],
    ["tune compare runs/qwen-1 runs/qwen-2", "tune compare old.json new.json --slo 'ttft_p95<500'"],
  )
    .addHelpText("after", "\nExit codes: 0 same or better, 3 worse, 4 unproven.")
    .action(lazily(() => import("./compare-command.js"), "compareCommand"));

  add(
    "export <run>",
    "write the recommended configuration for deployment",
    [
      "slo",
      "objective",
      "demand",
      "routing",
      "gpuPrice",
      "baseline",
      "patch",
      "container",
      "name",
      "namespace",
      "image",
      ...PRODUCTION,
      "json",
      "force",
    ],
    [
      "tune export runs/qwen-1 --format kubernetes --out deploy.yaml",
      "tune export runs/qwen-1 --format autoscaler --prometheus http://prometheus:9090",
    ],
  )
    .addOption(
      new Option("--format <name>", "default: command").choices([
        "command",
        "vllm-config",
        "compose",
        "kubernetes",
        "alerts",
        "autoscaler",
      ]),
    )
    .option("--out <file>", "write it to this file")
    .action(lazily(runs, "exportCommand"));

  add(
    "import <results...>",
    "show what slotune reads from benchmark results",
    ["config", "model", ...PICKING, "json"],
    ["tune import results/", "tune import sweep.json --set tp=2 --out points.csv"],
  )
    .option("--out <file>", "write the point CSV to this file; - for standard output")
    .action(lazily(data, "importCommand"));

  add(
    "predict [results...]",
    "predict setups that have not been run",
    ["slo", "config", ...SUBJECT, ...WORKLOAD, ...PICKING, "trust", ...TOLERANCES, "seed", "json"],
    ["tune predict results/ --at queries.csv --slo 'ttft_p95<500'"],
  )
    .addOption(optionFor("at").makeOptionMandatory())
    .action(lazily(data, "predictCommand"));

  add(
    "trust [results...]",
    "say in which cells the simulator can be believed",
    ["slo", "config", ...SUBJECT, ...WORKLOAD, ...PICKING, ...TOLERANCES, "seed", "json"],
    ["tune trust results/ --slo 'ttft_p95<500'", "tune trust runs/qwen-1", "tune trust profile-ablation.csv"],
  ).action(lazily(data, "trustCommand"));

  add(
    "simulate",
    "simulate one cell at one load",
    [
      ...SUBJECT,
      "set",
      "engine",
      "engineArgs",
      ...WORKLOAD,
      ...PRODUCTION,
      ...TRAFFIC,
      "slo",
      "config",
      "seed",
      "json",
    ],
    ["tune simulate --model Llama-3.1-8B --gpu h100 --set tp=2 --input-len 512 --output-len 128 --rate 10"],
  ).action(lazily(trials, "simulateCommand"));

  add(
    "bench",
    "measure one server at one load",
    [
      "url",
      ...ENGINE,
      "model",
      "gpu",
      "set",
      ...WORKLOAD,
      ...PRODUCTION,
      ...TRAFFIC,
      "endpoint",
      "timeout",
      "slo",
      "interference",
      "batchSizes",
      "prefillLengths",
      "config",
      "seed",
      "json",
    ],
    [
      "tune bench --url http://127.0.0.1:8000 --input-len 512 --output-len 128 --rate 4 --requests 300",
      "tune bench --url http://127.0.0.1:8000 --interference --out interference.json",
    ],
  )
    .option("--out <file>", "save the result, for tune or tune resume --add")
    .action(lazily(trials, "benchCommand"));

  add(
    "init [file]",
    "write a commented study file (default: tune.yaml)",
    ["slo", "model", "gpu", "gpus", "inputLen", "outputLen", "json"],
    ["tune init --model Qwen/Qwen3-32B --gpu h100 --gpus 8"],
  ).action(lazily(init, "initCommand"));
  return program.helpCommand(true);
}

function refuseMistypedCommand(program: Command, word: string | undefined): void {
  if (word === undefined || !/^[a-z]+$/.test(word) || existsSync(word)) return;
  const names = program.commands.map((command) => command.name());
  if (names.includes(word))
    throw new InputError(`the command ${word} must come before any file; write tune ${word} …`);
  const meant = nearestWord(word, names);
  if (meant) throw new InputError(`${word} is neither a command nor a file; did you mean tune ${meant}?`);
}
