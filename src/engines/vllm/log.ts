import type { LogMessages } from "../engine.js";
import * as known from "../symptoms.js";

/** A driver or a display takes a few percent of a GPU. When less than this share is free, another program is on it. */
const FREE_WHEN_IDLE = 0.9;

function isIdleGpuTooSmall(line: string): boolean {
  const [, free, total] = /\(([\d.]+)\/([\d.]+) GiB\) on startup is less than desired/.exec(line) ?? [];
  return Number(free) / Number(total) >= FREE_WHEN_IDLE;
}

const symptoms: readonly known.Symptom[] = [
  [{ test: isIdleGpuTooSmall }, known.outOfMemory("Lower gpu_memory_utilization.")],
  [/is less than desired GPU memory utilization/, known.GPU_TAKEN],
  [/out of memory.*warming up sampler/i, known.outOfMemory("Lower max_num_seqs or gpu_memory_utilization.")],
  [
    /exceeds available Mamba cache/,
    known.outOfMemory(
      "Each sequence of this model holds a state of its own; lower max_num_seqs to the number of blocks.",
    ),
  ],
  [/No available memory for the cache blocks/, known.NO_ROOM_FOR_CACHE],
  [
    /larger than the available KV cache memory/,
    known.outOfMemory(
      "Lower max_model_len, give --max-model-len auto in engine.args, or raise tp, gpu_memory_utilization or num_gpu_blocks_override.",
    ),
  ],
  [
    /Insufficient space in/,
    known.outOfMemory(
      "Enlarge /dev/shm (--shm-size for Docker; in a pod, its sizeLimit and the limit on memory), or lower kv_offloading_size if a host cache lives there.",
    ),
  ],
  [/must be divisible by tensor parallel size/, known.CANNOT_SPLIT],
  [
    /be greater than or equal to max_num_seqs/,
    known.badFlags("Raise max_num_batched_tokens to at least max_num_seqs."),
  ],
  [
    /is smaller than max_model_len/,
    known.badFlags("Raise max_num_batched_tokens to at least max_model_len, or leave chunked prefill on."),
  ],
  [/greater than the derived max_model_len/, known.CONTEXT_TOO_LONG],
  [/larger than the number of available GPUs/, known.TOO_FEW_GPUS],
  [/Unsupported connector type/, known.UNKNOWN_FLAG],
  [/NIXL is not available/, known.badFlags("Install it where the engine runs, with `pip install nixl`.")],
  [
    /Mooncake is not available/,
    known.badFlags(
      "Install it where the engine runs, with `pip install mooncake-transfer-engine` (or its -cuda13 build).",
    ),
  ],
  [
    /incompatible with PYTORCH_CUDA_ALLOC_CONF/,
    known.badFlags("Take expandable_segments out of PYTORCH_CUDA_ALLOC_CONF."),
  ],
  [
    /Inconsistent GPU visibility env vars/,
    known.infrastructure("Set only one of HIP_VISIBLE_DEVICES and CUDA_VISIBLE_DEVICES."),
  ],
  [/Invalid repository ID or local directory/, known.WRONG_MODEL],
];

const CORE_DIED = known.crash(
  "EngineCore ended with no error of its own, as when Linux kills it for want of host memory; see server.log and dmesg, and allow more memory and /dev/shm.",
);

export const log: LogMessages = {
  symptoms,
  fatal:
    /EngineCore failed to start|EngineCore encountered a fatal error|WorkerProc (?:failed to start|hit an exception)|died unexpectedly/,
  wrappers: [
    [/died unexpectedly/, CORE_DIED],
    [
      /Engine core initialization failed|WorkerProc initialization failed|EngineCore encountered an issue/,
      CORE_DIED,
    ],
  ],
  overrides: [
    ["max_num_batched_tokens", /Raising max_num_batched_tokens from \d+ to (\d+)/],
    ["max_num_seqs", /Overriding max_num_active_seqs from \d+ to (\d+)/],
    ["max_model_len", /reducing max_model_len to (\d+)/],
    ["block_size", /Setting (?:attention|kv cache) block size to (\d+)/],
    ["enable_prefix_caching", /[Dd]isabling prefix caching|nor prefix caching; disabling both/],
    [
      "enable_chunked_prefill",
      /[Dd]isabling chunked prefill(?! ?\. Disabling this)|nor prefix caching; disabling both/,
    ],
    ["async_scheduling", /Async scheduling (?:will be|is) disabled/],
    [
      "compilation_config.cudagraph_mode",
      /(?:Overriding|setting) cudagraph_mode (?:from \S+ |\S+ )?to (\w+)/,
    ],
  ],
  compiled: /Compiling a graph for/,
  kvTokens(text) {
    const number = (digits: string | undefined) => Number(digits?.replaceAll(",", ""));
    const stated = number(/KV cache size: ([\d,]+) tokens/.exec(text)?.[1]);
    const [, length, times] =
      /Maximum concurrency for ([\d,]+) tokens per request: ([\d.]+)x/.exec(text) ?? [];
    // Older releases understate the cache of a model with sliding windows, but not how many requests it holds.
    const isUnderstated = number(times) >= 1 && stated < number(length);
    return (isUnderstated ? Math.round(number(length) * number(times)) : stated) || undefined;
  },
};
