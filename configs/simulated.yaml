# The whole search over four knobs, with no GPU: every trial is simulated, on a noisy stand-in server that
# differs from the tuner's own model. Simulated trials prove nothing, so the run ends "unproven" (exit 4).
#
#   tune --config configs/simulated.yaml
name: simulated
model: Qwen/Qwen3-32B
gpu: H100
gpus: 8
slo: [ttft_p95<500, tpot_p90<35]
workload: { input_len: 1024, output_len: 256 }
space: # 4 × 7 × 2 × 2 = 112 cells
  tp: [1, 2, 4, 8]
  max_num_seqs: [8, 16, 32, 64, 128, 256, 512]
  enforce_eager: [false, true]
  kv_connector: [none, mooncake_both]
engine: { kind: simulated }
budget: { trials: 30 }
