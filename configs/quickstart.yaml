# The README's run: no GPU, account or server.
#
#   tracemill run configs/quickstart.yaml
#
# The model is tiny, so expect right and wrong answers alike, and no rejected trace.

# An absolute path, so that the same line also works under `ray job submit`.
out: ~/tracemill-runs/quickstart

tasks:
  source: starter  # ships with tracemill; try --tasks your-file.jsonl

models:
  - name: HuggingFaceTB/SmolLM2-135M-Instruct

samples: 2

sampling:
  temperature: 0.6
  top_p: 0.95
  max_tokens: 96

audit:
  rate: 1.0  # every trace; a large run audits a secret sample
