/** Builds files at random, patches them, and runs their commands in a real shell against a program that prints its arguments. */
import { execFileSync } from "node:child_process";
import { chmodSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { expect, test } from "vitest";
import { parse, stringify } from "yaml";
import { InputError } from "../../src/domain/errors.js";
import { scratch } from "../support/cli.js";
import { fileOf, patchFile, WINNER } from "../support/patching.js";

const RUNS = Number(process.env.SLOTUNE_PROPERTY_RUNS ?? 150);
const TRANSFER = '{"kv_connector":"LMCacheConnectorV1","kv_role":"kv_both"}';
const quote = (text) => `'${text.replaceAll("'", `'\\''`)}'`;

const FLAGS = [
  "--seed -1",
  "--chat-template 'a: b # c'",
  '--download-dir "/é x"',
  "--served-model-name chat other",
  "--trust-remote-code",
  "--enforce-eager",
  "--enforce_eager",
  "--max-num-seqs=8",
  "--max_num_seqs 16",
  '--max-num-seqs "$SEQS"',
  "--max-num-seqs `echo 7 | cat`",
  "--max-num-seqs=$(echo 9)",
  "--max-num-seqs $((SEQS * 2))",
  "-tp 4",
  `--tensor-parallel-size \${TP:-8}`,
  "--pipeline-parallel-size '2'",
  "$MORE",
  `\${SEQS:+--enforce-eager}`,
  "$(echo --enforce-eager)",
];

/** Ways to get the flags `a`, and then `b`, to the server. */
const SHAPES = [
  (serve, a, b) => `${serve} ${a} ${b}`,
  (serve, a, b) => `exec ${serve} ${a} 2>&1 ${b} # --enforce-eager`,
  (serve, a, b) => `ARGS=(${a})\nARGS+=(${b})\n${serve} "\${ARGS[@]}"`,
  (serve, a, b) => `ARGS=(${a})\nif [ -d / ]; then ARGS+=(${b}); fi\n${serve} "\${ARGS[@]}"`,
  (serve, a, b) => `ARGS=(${a})\n[[ $SEQS -gt 99 ]] || ARGS+=(${b})\n${serve} "\${ARGS[@]}"`,
  (serve, a, b) => `ARGS=()\nfor i in 1; do ARGS+=(${b}); done\n${serve} ${a} "\${ARGS[@]}"`,
  (serve, a, b) => `REST=${quote(b)}\neval ${quote(`${serve} ${a}`)} "$REST"`,
  (serve, a, b) => `LINE=${quote(`${serve} ${a}`)}\nLINE="$LINE "${quote(b)}\neval "$LINE"`,
  (serve, a, b) =>
    `REST=${quote(b.replaceAll(/'.*'|".*"|`.*`|\$\(.*\)/gs, "1").replaceAll(/\\\n|\$\S+/g, ""))}\n${serve} ${a} $REST`,
  (serve, a, b) => `start() {\n  ${serve} ${a} "$@"\n}\nstart ${b}`,
  (serve, a, b) => `set -- ${b}\n${serve} ${a} "$@" &\nwait`,
  (serve, a, b) => `bash -c ${quote(`${serve} ${a} "$@"`)} name ${b}`,
  (serve, a, b) => `cat >/dev/null <<EOF\nit's ${serve}\nEOF\ntrue && ${serve} ${a} ${b} | cat`,
  (serve, a, b) => `if [ -d /absent ]; then ${serve} ${a}; else ${serve} ${b}; fi`,
  (serve, a, b) => `N=3\nif [ -d / ]; then N=5; fi\n${serve} --max-num-seqs $N ${a} ${b}`,
  (serve, a, b) => `N=3\n${serve} --max-num-seqs $N ${a} --port 800$N ${b}`,
];

const script = fc
  .record({
    shape: fc.constantFrom(...SHAPES),
    a: fc.shuffledSubarray(FLAGS, { maxLength: 3 }),
    b: fc.shuffledSubarray(FLAGS, { maxLength: 3 }),
    gap: fc.constantFrom(" ", " \\\n  "),
  })
  .map(({ shape, a, b, gap }) => shape("vllm serve Qwen/Qwen3-8B", a.join(gap), b.join(gap)));

const doubled = (text) => text.split("$").join("$$");
const undoubled = (text) => text.split("$$").join("$");

/** Each writes a script and its variables as a file, and gives a file's command as its own platform would. */
const HOSTS = {
  script: {
    name: "start.sh",
    write: (text, env) =>
      `#!/bin/bash\nexport ${Object.entries(env)
        .map(([name, value]) => `${name}=${quote(value)}`)
        .join(" ")}\n${text}\n`,
    read: (file) => ({ argv: ["bash", "-c", file], env: {} }),
  },
  kubernetes: {
    write: (text, env, style) => {
      const variables = Object.entries(env).map(([name, value]) => ({ name, value }));
      const container = {
        command: ["bash", "-c"],
        args: [text],
        env: variables,
        resources: { limits: { "nvidia.com/gpu": 1 } },
      };
      return stringify({ kind: "Pod", spec: { containers: [container] } }, style);
    },
    read(file) {
      const [{ command, args, env, resources }] = parse(file).spec.containers;
      const variables = Object.fromEntries(env.map(({ name, value }) => [name, value]));
      return {
        argv: [...command, ...args].map(undoubled),
        env: variables,
        gpus: resources.limits["nvidia.com/gpu"],
      };
    },
  },
  compose: {
    write: (text, environment, style) =>
      stringify({ services: { llm: { entrypoint: ["bash", "-c", doubled(text)], environment } } }, style),
    read(file) {
      const { entrypoint, environment } = parse(file).services.llm;
      return { argv: entrypoint.map(undoubled), env: environment };
    },
  },
};

/** The arguments as argparse reads them: the last flag of a name counts. */
function received({ argv: [program, ...args], env }, bin) {
  const output = execFileSync(program, args, {
    env: { ...env, PATH: `${bin}:${process.env.PATH}` },
    encoding: "utf8",
    stdio: ["ignore", "pipe", "inherit"],
  });
  const flags = { "": [] };
  let name = "";
  for (const word of output
    .split("\0")
    .slice(0, -1)
    .flatMap((one) => one.split(/(?<=^--[\w-]+)=/))) {
    if (/^--?[a-z]/.test(word)) {
      name = word === "-tp" ? "--tensor-parallel-size" : word.replaceAll("_", "-");
      flags[name] = [];
    } else flags[name].push(word);
  }
  return flags;
}

test("the winner's flags arrive and all others stay, or the patch is refused", async () => {
  const bin = scratch({ vllm: `#!/bin/sh\nprintf '%s\\0' "$@"\n` });
  chmodSync(join(bin, "vllm"), 0o755);
  let patched = 0;
  const property = fc.asyncProperty(
    script,
    fc.constantFrom(...Object.values(HOSTS)),
    fc.record({
      SEQS: fc.constant("24"),
      MORE: fc.constantFrom("", "--port 80", "--max-num-seqs 4 --port 81", "--enforce-eager"),
    }),
    fc.record({
      defaultStringType: fc.constantFrom(
        "PLAIN",
        "QUOTE_SINGLE",
        "QUOTE_DOUBLE",
        "BLOCK_LITERAL",
        "BLOCK_FOLDED",
      ),
      lineWidth: fc.constantFrom(0, 30),
    }),
    fc.boolean(),
    async (text, host, env, style, hasConnector) => {
      const file = host.write(text, env, { ...style, defaultKeyType: "PLAIN", minContentWidth: 0 });
      const cell = { ...WINNER, ...(hasConnector && { kv_connector: "lmcache" }) };
      const result = await patchFile(fileOf(file, host.name), cell).catch((error) => {
        if (!(error instanceof InputError)) throw error;
      });
      if (!result) return;
      patched++;
      const {
        "--enforce-eager": _,
        "--pipeline-parallel-size": __,
        ...kept
      } = received(host.read(file), bin);
      const after = host.read(result.text);
      expect({ "--pipeline-parallel-size": ["1"], ...received(after, bin) }).toEqual({
        ...kept,
        "--pipeline-parallel-size": ["1"],
        "--tensor-parallel-size": ["2"],
        "--max-num-seqs": ["128"],
        ...(hasConnector && { "--kv-transfer-config": [TRANSFER] }),
      });
      expect(after.gpus ?? 2).toBe(2);
    },
  );
  await fc.assert(property, { seed: 20, numRuns: RUNS });
  // Refusing everything would pass too.
  expect(patched).toBeGreaterThan(RUNS / 2);
}, 600_000);
