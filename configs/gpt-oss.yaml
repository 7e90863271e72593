# gpt-oss at two reasoning efforts, with the sampling that its makers advise.
# It has never run on a GPU.
#
#   ray job submit --runtime-env configs/ray/runtime-env-vllm.yaml -- \
#       python -m tracemill doctor configs/gpt-oss.yaml
#
# Every worker should say "audit passed". Then submit the same line with `run` for `doctor`.

out: ~/tracemill-runs/gpt-oss

tasks:
  source: PrimeIntellect/verifiable-math-problems
  limit: 50000
  on_bad_row: skip

models:  # a task that the low effort fails goes to the high one
  - name: openai/gpt-oss-20b  # 14 GB in MXFP4
    label: low
    engine: vllm
    template_args: {reasoning_effort: low}
    sampling: {max_tokens: 8192}
  - name: openai/gpt-oss-120b  # 65 GB in MXFP4
    label: high
    engine: vllm
    template_args: {reasoning_effort: high}

goal:
  correct: 1
  attempts: 8

sampling:
  temperature: 1.0
  top_p: 1.0
  max_tokens: 32768

tools:
  format: plain  # it does not write its calls as its template does

audit:
  rate: 0.05

verify:
  workers: 4

store:
  flush_seconds: 600
