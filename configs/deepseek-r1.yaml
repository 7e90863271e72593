# DeepSeek-R1 and its distills on mixed GPUs, with SYNTHETIC-1's sampling.
# It has never run on a GPU: the batch sizes come from the arithmetic below, not from trials.
#
#   ray job submit --runtime-env configs/ray/runtime-env-vllm.yaml -- \
#       python -m tracemill doctor configs/deepseek-r1.yaml
#
# Every worker should say "audit passed". Then submit the same line with `run` for `doctor`.
# Each model answers every task. Remove the models for which you have no GPUs.

out: ~/tracemill-runs/deepseek-r1  # on the head node; about 156 KB for a 10,000-token trace

tasks:
  source: PrimeIntellect/verifiable-math-problems
  limit: 100000
  on_bad_row: skip  # a public set has some gold answers that no rule can read

models:
  - name: deepseek-ai/DeepSeek-R1-Distill-Qwen-7B  # 15 GB of weights
    engine: vllm
    workers:
      accelerators: [GeForce-RTX-3090, GeForce-RTX-4090]
      batch_size: 12  # 5 GB of cache, at 56 KB a token

  - name: deepseek-ai/DeepSeek-R1-Distill-Llama-70B  # 141 GB
    engine: vllm
    workers:
      accelerators: [A100, H100]  # 80 GB cards
      gpus: 4
      batch_size: 48  # 140 GB of cache, at 320 KB a token

  - name: deepseek-ai/DeepSeek-R1  # 690 GB in FP8, so a whole node of H200s
    engine: vllm
    workers:
      accelerators: [H200]
      gpus: 8
      batch_size: 64

samples: 2

# R1's makers advise no system prompt, and none is sent. Its template opens <think> itself.
sampling:
  temperature: 0.6
  top_p: 0.95
  max_tokens: 12288

audit:
  rate: 0.05

verify:
  workers: 4

cluster:
  start_seconds: 14400  # R1's download

store:
  flush_seconds: 600  # fewer, larger parts; traces are safe in the ledger meanwhile
