# Tunes a real llama.cpp server on any machine, with no GPU and no download, in a few minutes.
# It needs llama-server on PATH (conda-forge and Homebrew have llama.cpp). Then:
#
#   node configs/tiny-model.mjs
#   tune --config configs/llamacpp.yaml
name: llamacpp
model: tiny.gguf # relative to this file; put a model of your own here
slo: [ttft_p95<600, tpot_p90<40, error_rate<5%] # the default of 1% takes many more requests to prove
workload: { input_len: 48, output_len: 8 }
load:
  concurrency: [1, 2, 4, 8]

space:
  parallel: [1, 2, 4] # --parallel: more slots shorten the queue, and slow each stream
  ubatch_size: [16, 128] # --ubatch-size: prompt tokens computed at once

engine:
  kind: llamacpp
  # The slots divide --ctx-size among them, so it must hold prompt plus output once for each slot.
  # One thread leaves a core to the load generator.
  args: [--ctx-size, 2048, --threads, 1, --cache-ram, 0, --offline, --metrics]

trial:
  time: 60s # the longest trial, and so the length of the proof, which otherwise takes 5m
budget: { trials: 12 }
