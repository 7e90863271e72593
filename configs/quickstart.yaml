# The README's run: no GPU, account or server.
#
#   tracemill run configs/quickstart.yaml
#
# Easy tasks go to the small model. Hard ones, and those that it fails, go to the larger one.
# Both are tiny, so expect right and wrong answers alike, and no rejected trace.

# An absolute path, so that the same line also works under `ray job submit`.
out: ~/tracemill-runs/quickstart

tasks:
  source: starter  # ships with tracemill; try --tasks your-file.jsonl

models:  # from the weakest to the strongest
  - name: HuggingFaceTB/SmolLM2-135M-Instruct
    workers: {batch_size: 6}  # so few tasks would all fit one batch
  - name: HuggingFaceTB/SmolLM2-360M-Instruct
    workers: {batch_size: 6}

goal:  # for pass rates, ask for `samples: 2` from each model instead
  correct: 1
  attempts: 3

sampling:
  temperature: 0.6
  top_p: 0.95
  max_tokens: 96

audit:
  rate: 1.0  # every trace; a large run audits a secret sample
