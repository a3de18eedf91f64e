# Tunes vLLM on a Slurm cluster, four cells at a time. Change partition, account and setup, then run it
# on a login node, with the run directory on a file system that the compute nodes share:
#
#   tune --config configs/slurm.yaml --out /shared/runs/qwen3-32b
name: qwen3-32b-slurm
model: Qwen/Qwen3-32B
gpu: H100 SXM
gpus: 16 # the most that this run's jobs ask for together
slo: [ttft_p95<500, tpot_p90<50]
workload: { input_len: 2048, output_len: 256, length_spread: 0.25 }
load:
  request_rate: { min: 0.5, max: 64 }

space:
  tp: [1, 2, 4, 8]
  max_num_seqs: [32, 64, 128, 256]
  max_num_batched_tokens: [2048, 8192]

engine:
  kind: vllm
  args: [--max-model-len, 8192, --gpu-memory-utilization, 0.92]

parallel: 4 # jobs at a time
launcher:
  kind: slurm
  partition: gpu
  account: inference
  gpu_request: --gres=gpu:h100:{gpus} # {gpus} is the cell's count on one node
  time: 1h # for one job: a start, and the trials on that cell
  # A job often gets one core unless it asks. The server needs several, and the load generator one more.
  sbatch_args: [--cpus-per-task=16, --mem=200G]
  setup: # Bash lines that run first in each job
    - module load cuda
    - source /shared/venvs/vllm/bin/activate
    - export HF_HOME=/shared/huggingface

budget: { trials: 40, time: 8h }
