/** Remedies that several engines share, and the messages of the system, CUDA, Python and Hugging Face. */
import type { FailureCause } from "../domain/measurement.js";

export type Finding = { readonly cause: FailureCause; readonly remedy: string };
/** A line of a log, and what it says of why a server failed. */
export type Symptom = readonly [pattern: { test(line: string): boolean }, finding: Finding];

export const outOfMemory = (remedy: string): Finding => ({ cause: "out-of-memory", remedy });
export const crash = (remedy: string): Finding => ({ cause: "crash", remedy });
export const badFlags = (remedy: string): Finding => ({ cause: "bad-flags", remedy });
export const infrastructure = (remedy: string): Finding => ({ cause: "infrastructure", remedy });

export const NO_ROOM_FOR_CACHE = outOfMemory(
  "The weights leave no room for a KV cache; raise tp, or the share of GPU memory that the engine may use (or num_gpu_blocks_override, if that is set).",
);
export const OUT_OF_MEMORY = outOfMemory(
  "Use smaller batches (max_num_seqs, max_num_batched_tokens), a shorter context, or more GPUs.",
);
export const CANNOT_SPLIT = badFlags("This model cannot be split that way; use another tp.");
export const CONTEXT_TOO_LONG = badFlags("Lower max_model_len to what the model supports.");
export const TOO_FEW_GPUS = badFlags(
  "Lower tp, pp or dp, and set gpus in the study to the number that there are.",
);
export const UNKNOWN_FLAG = badFlags(
  "This version of the engine does not take that flag or value; correct space or engine.args, or state an older release with --set engine_version=X.",
);
export const WRONG_MODEL = badFlags(
  "Correct model in the study; a relative path starts at the study's folder, and offline, a name must be in the Hugging Face cache.",
);
export const GPU_TAKEN = infrastructure(
  "Something else is using the GPU; stop it, or choose other GPUs with CUDA_VISIBLE_DEVICES.",
);
export const PORT_TAKEN = infrastructure("Stop the program that holds the port.");

/** A full disk makes an engine fail in any way, so it is looked for before the engine's own messages. */
export const FIRST_SYMPTOMS: readonly Symptom[] = [
  [
    /No space left on device|Disk quota exceeded/,
    infrastructure("Free some space on the disk, or in /dev/shm."),
  ],
];

export const COMMON_SYMPTOMS: readonly Symptom[] = [
  [/(?:CUDA|HIP)(?: error:)? out of memory|OutOfMemoryError|std::bad_alloc/, OUT_OF_MEMORY],
  [/not divisible by weight quantization block|total_num_(?:kv_)?heads % /, CANNOT_SPLIT],
  [/invalid device ordinal/, TOO_FEW_GPUS],
  [/unrecognized arguments|error: argument /, UNKNOWN_FLAG],
  [/GatedRepoError|gated repo/, badFlags("Accept the model's licence on Hugging Face, and export HF_TOKEN.")],
  [
    /RepositoryNotFoundError|is not a local folder and is not a valid model identifier|HFValidationError|LocalEntryNotFoundError/,
    WRONG_MODEL,
  ],
  [/ModuleNotFoundError: No module named/, badFlags("Install that package where the engine runs.")],
  [/Address already in use|EADDRINUSE|port is already allocated/i, PORT_TAKEN],
];
