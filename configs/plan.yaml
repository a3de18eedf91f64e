# A plan with no measurements. Every figure is simulated, so it ends unproven, with the first
# trials to run.
#
#   tune --config configs/plan.yaml
name: plan
model: Qwen/Qwen3-30B-A3B
gpu: H20
gpus: 8
slo: [ttft_p95<1000, tpot_p90<50]
workload: { input_len: 4096, output_len: 256 }
space:
  tp: [1, 2, 4]
  max_num_seqs: [8, 16, 32, 64]
  max_num_batched_tokens: [2048, 8192]
  enforce_eager: [false, true]
  kv_connector: [none, mooncake_both]
