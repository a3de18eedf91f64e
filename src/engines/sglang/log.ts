import type { LogMessages } from "../engine.js";
import * as known from "../symptoms.js";

export const log: LogMessages = {
  symptoms: [
    [
      /Not enough memory\. Please try to increase|Loaded weights leave no GPU memory for the KV cache/,
      known.NO_ROOM_FOR_CACHE,
    ],
    [
      /state cache is too small to serve/,
      known.outOfMemory(
        "Each sequence of this model holds a state of its own; lower max_num_seqs, or raise mem_fraction_static or tp.",
      ),
    ],
    [/The memory capacity is unbalanced/, known.GPU_TAKEN],
    [
      /Capture cuda graph failed.*out of memory/i,
      known.outOfMemory("Lower mem_fraction_static, max_num_seqs or cuda_graph_max_bs."),
    ],
    [/greater than the derived context_length/, known.CONTEXT_TOO_LONG],
  ],
  fatal: /Scheduler hit an exception/,
  wrappers: [
    [/Capture cuda graph failed/, known.crash("Lower mem_fraction_static, or try enforce_eager.")],
    [
      /Received sigquit from a child process|scheduler died during initialization/,
      known.crash(
        "A scheduler ended with no error of its own, as when Linux kills it for want of host memory; see dmesg.",
      ),
    ],
  ],
  overrides: [
    ["max_num_seqs", /max_running_requests (?:was reduced from the requested \d+|is capped) to (\d+)/],
    ["max_num_batched_tokens", /chunked prefill size is adjusted from \d+ to (\d+)/],
    ["enable_prefix_caching", /Radix cache is disabled/],
  ],
  kvTokens: (text) => Number(/max_total_num_tokens=(\d+)/.exec(text)?.[1]) || undefined,
};
