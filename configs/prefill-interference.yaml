# Recorded stalls of decoding streams while one long prompt is prefilled, and the most that
# prefill/decode disaggregation could give back. The file holds no serving points, so there is
# no recommendation; list it beside your own results to weigh the benefit against a connector's cost.
#
#   tune --config configs/prefill-interference.yaml
name: prefill-interference
slo: [ttft_p95<1000, tpot_p90<50]
workload: { input_len: 8192, output_len: 256 }
measurements: [data/prefill-interference.json]
