# The bundled example: it replays recorded data, so it needs no GPU.
# One RTX PRO 6000 serving three AWQ models, on three engine builds, with and without eager mode.
#
#   tune --config configs/concurrency-sweep.yaml
#   tune --config configs/concurrency-sweep.yaml --model Qwen/Qwen2.5-72B-Instruct-AWQ
name: example
model: Qwen/Qwen2.5-32B-Instruct-AWQ # the table holds three, and an answer is for one
slo: [ttft_p95<500]
replay: data/concurrency-sweep.csv # the search sees a row's results only when it pays a trial for it
