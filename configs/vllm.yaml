# Tunes vLLM on one host with eight GPUs. Look at the space first, then leave it to run:
#
#   tune --config configs/vllm.yaml --dry-run
#   tune --config configs/vllm.yaml
name: qwen3-32b
model: Qwen/Qwen3-32B
gpu: H100 SXM
gpus: 8 # the most in use at once, taken from those that CUDA_VISIBLE_DEVICES allows
slo: [ttft_p95<500, tpot_p90<50]
objective: throughput # output tokens/s per GPU

# Make this like your traffic, or give `trace: traffic.jsonl` in its place.
workload: { input_len: 2048, output_len: 256, length_spread: 0.25, prefix_len: 512 }
load:
  request_rate: { min: 0.5, max: 64 }

# The settings to try follow from all this. Any flag can be added to them, or put under space to try nothing else.
extra_space:
  async_scheduling: [false] # tries --no-async-scheduling against the default

engine:
  kind: vllm
  args: [--max-model-len, 8192, --gpu-memory-utilization, 0.92] # for every cell
  startup_timeout: 45m # the first start downloads 65 GB
  # Servers inherit your environment. To add to it, refer to a secret, and never write it here:
  # env:
  #   HF_TOKEN: ${TEAM_HF_TOKEN}

trial:
  time: 10m # the longest trial; most are much shorter, and the proof takes at least 5m
parallel: 2 # cells side by side, each on GPUs of its own
budget: { trials: 24, time: 4h }

# What you run today, so that the report can say whether a change is worth it.
baseline: --tensor-parallel-size 2 --max-num-seqs 256 --max-num-batched-tokens 8192
