# Makes the calibrations that ship with tracemill. Once for each SmolLM2 model:
#
#   tracemill calibrate scripts/calibrate-test-models.yaml --out "$(mktemp -d)" \
#       --set models.0.name=HuggingFaceTB/SmolLM2-360M-Instruct --save configs/calibrations
#
# Then, for both: python -m benchmarks.audits.shipped_noise --cache "$(mktemp -d)"

tasks:
  source: starter

models:
  - name: HuggingFaceTB/SmolLM2-135M-Instruct
    context: 1024
    workers:
      - {engine: transformers, dtype: float32}
      - {engine: vllm, dtype: float32}
      - {engine: transformers, dtype: bfloat16}
