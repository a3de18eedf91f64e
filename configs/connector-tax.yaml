# What a KV connector costs: recorded open-loop runs with none, a connector that does nothing,
# and Mooncake in two roles. The file states neither model nor GPU.
#
#   tune --config configs/connector-tax.yaml
#   tune --config configs/connector-tax.yaml --slo 'ttft_p95<500'   # unproven: the file has no p95
name: connector-tax
# Its runs have about 200 requests each, which can prove a p90. A p99 takes 299.
slo: [ttft_p90<1000]
measurements: [data/connector-tax.txt]
