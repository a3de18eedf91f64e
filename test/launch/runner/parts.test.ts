import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { PassThrough } from "node:stream";
import { setImmediate as turn } from "node:timers/promises";
import { describe, expect, it } from "vitest";
import { diagnoseExit } from "../../../src/launch/runner/diagnose.js";
import { GpuPool, type Lease, statedDevices } from "../../../src/launch/runner/gpus.js";
import { Mailbox } from "../../../src/launch/runner/mailbox.js";
import { ServerLog } from "../../../src/launch/runner/server-log.js";
import { scratch } from "../../support/cli.js";
import { CELL, never, trialOf, WORKLOAD } from "../../support/live.js";

describe("a diagnosis", () => {
  const exit = { how: "exited with code 1", code: 1 };

  it.each([
    [
      "RuntimeError: CUDA out of memory occurred when warming up sampler with 1024",
      "out-of-memory",
      "Lower max_num_seqs",
    ],
    [
      "(8.0 GiB) is larger than the available KV cache memory (2.1 GiB)",
      "out-of-memory",
      "Lower max_model_len",
    ],
    [
      "ggml_backend_cuda_buffer_type_alloc_buffer: cudaMalloc failed: out of memory",
      "out-of-memory",
      "smaller batches",
    ],
    [
      "Free memory (3.1/79.2 GiB) on startup is less than desired GPU memory utilization",
      "infrastructure",
      "using the GPU",
    ],
    [
      "Free memory (77.6/79.2 GiB) on startup is less than desired GPU memory utilization",
      "out-of-memory",
      "Lower gpu_",
    ],
    ["attention heads (28) must be divisible by tensor parallel size (8)", "bad-flags", "another tp"],
    ["max_num_batched_tokens (64) must be greater than or equal to max_num_seqs (128)", "bad-flags", "Raise"],
    ["max_model_len (99999) is greater than the derived max_model_len", "bad-flags", "model supports"],
    ["vllm: error: unrecognized arguments: --swap-space 4", "bad-flags", "does not take that flag"],
    ["error: invalid argument: --bogus", "bad-flags", "does not take that flag"],
    ["failed to open GGUF file 'nope.gguf' (No such file or directory)", "bad-flags", "Correct model"],
    ["WARNING 07-23 ModuleNotFoundError: No module named 'flashinfer'", "crash", "server.log"],
    ["RuntimeError: NIXL is not available", "bad-flags", "pip install nixl"],
    [
      "ValueError: max_num_seqs (1024) exceeds available Mamba cache blocks (856)",
      "out-of-memory",
      "lower max_num_seqs",
    ],
    [
      "Hybrid (mamba/linear-attention) state cache is too small to serve any requests",
      "out-of-memory",
      "mem_fraction_static",
    ],
    [
      "RuntimeError: Insufficient space in /dev/shm for CPU KV offload regions in /dev/shm: 32768 MiB required, 2048 MiB free.",
      "out-of-memory",
      "lower kv_offloading_size",
    ],
    ["Loaded weights leave no GPU memory for the KV cache", "out-of-memory", "raise tp"],
    ["RuntimeError: The memory capacity is unbalanced", "infrastructure", "Something else"],
  ])("reads %s", (line, cause, remedy) => {
    const lines = [`(EngineCore pid=7) ${line}`, "RuntimeError: Engine core initialization failed"];
    expect(diagnoseExit(exit, "before it was ready", lines)).toMatchObject({
      cause,
      message: expect.stringContaining(remedy),
      logTail: lines.join("\n"),
    });
  });

  it("quotes the first error that the server did not get over, and ends the log there", () => {
    const core = "(EngineCore pid=7) ERROR 12-26 09:14:02 [core.py:1808] ";
    const lines = [
      "ModuleNotFoundError: No module named 'torchcodec'",
      "(APIServer pid=6) INFO 12-26 09:13:39 [model.py:788] Resolved architecture: LlamaForCausalLM",
      ...[
        "EngineCore failed to start.",
        "KeyError: 'rope'",
        "During handling of the above exception, another exception occurred:",
      ].map((text) => core + text),
      ...[
        '  File "layer.py", line 3, in load',
        '    raise ValueError("CUDA out of memory is not the cause")',
        "ValueError: no rope",
      ].map((text) => core + text),
      ...Array(30).fill('(APIServer pid=6)   File "launcher.py", line 1, in run'),
      "(APIServer pid=6) RuntimeError: Engine core initialization failed. See root cause above.",
    ];
    const { cause, message, logTail } = diagnoseExit(exit, "before it was ready", lines);
    expect([cause, message]).toEqual(["crash", expect.stringContaining(': "ValueError: no rope".')]);
    expect(logTail.split("\n")).toEqual(lines.slice(0, 10));
  });

  it("explains an exit that left no words", () => {
    const killed = { how: "was ended by SIGKILL", code: null, signal: "SIGKILL" as const };
    expect(diagnoseExit(killed, "under load", []).message).toContain("host runs out of memory");
    expect(diagnoseExit({ ...exit, code: 0 }, "before it was ready", []).message).toContain("foreground");
  });
});

describe("the pool of GPUs", () => {
  it("lends neighbours together, and a large cell its turn before later small ones", async () => {
    const pool = new GpuPool(["0", "1", "2", "3"]);
    const lend = (count: number) => pool.lend(count, never) as Promise<Lease>;
    const [one, two] = [await lend(1), await lend(2)];
    expect([one.ids, two.ids]).toEqual([["0"], ["2", "3"]]);
    const [large, small] = [lend(4), lend(1)];
    one.release();
    two.release();
    const all = await Promise.race([large, small]);
    expect(all.ids).toHaveLength(4);
    all.release();
    expect((await small).ids).toEqual(["0"]);
  });

  it("does not free a GPU again that has gone to someone else, nor wait for one who gave up", async () => {
    const pool = new GpuPool(["0"]);
    const first = (await pool.lend(1, never)) as Lease;
    first.release();
    const second = (await pool.lend(1, never)) as Lease;
    first.release();
    await expect(pool.lend(1, AbortSignal.timeout(100))).rejects.toThrow();
    second.release();
    expect(await pool.lend(1, never)).toMatchObject({ ids: ["0"] });
  });

  it("takes what is visible as CUDA does", () => {
    const ids = (value) => statedDevices({ CUDA_VISIBLE_DEVICES: value })?.ids;
    expect([undefined, "", "-1", "3, 1,-1,2"].map(ids)).toEqual([undefined, [], [], ["3", "1"]]);
  });
});

it("a log hides a secret that arrives in two pieces, or in colour", async () => {
  const [log, stream] = [new ServerLog(["hunter2hunter2"]), new PassThrough()];
  log.follow(stream);
  stream.write("10%\r99%\nkey hunter2");
  await turn();
  stream.end("\u001b[0mhunter2");
  await turn();
  expect(log.recent()).toEqual(["10%", "99%", "key [redacted]"]);
});

it("a mailbox carries failed requests as failed, and lets only one runner in", () => {
  const job = {
    launcher: "slurm",
    engine: { kind: "vllm" },
    cell: CELL,
    workload: WORKLOAD,
    cwd: ".",
  } as const;
  const tuner = Mailbox.create(scratch(), job);
  const runner = new Mailbox(tuner.directory, tuner.name);
  expect([runner.claim(), runner.claim()]).toEqual([true, false]);
  tuner.ask(trialOf(7));
  expect(runner.request(1)).toEqual(trialOf(7));
  const ms = Float64Array.of(1.5, Number.NaN);
  const outcome = { kind: "measured", point: CELL, timings: { ttftMs: ms, tpotMs: ms, e2eMs: ms } } as const;
  runner.answer(1, outcome);
  expect(tuner.result()).toEqual(outcome);
  tuner.ask(trialOf(8));
  expect(tuner.result()).toBeUndefined();
  writeFileSync(join(tuner.path, "result-2.json"), '{"kind":"measured","poi');
  expect(tuner.result()).toMatchObject({
    cause: "infrastructure",
    message: expect.stringContaining("cut short"),
  });
});
