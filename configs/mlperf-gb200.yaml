# An MLPerf Endpoints result page, pasted as text: DeepSeek R1 on 68 GB200 GPUs, submitted by CoreWeave.
# TTFT does not rise steadily with load here, so a ramp that stops at its first failure finds nothing.
#
#   tune --config configs/mlperf-gb200.yaml
#   tune --config configs/mlperf-gb200.yaml --slo 'ttft_p95<2000'
name: mlperf-gb200
slo: [ttft_p95<500]
measurements: [data/mlperf-gb200.txt]
