# The default run of expert_iteration.py, sized for a CPU. The recipe generates its tasks.

models:
  - name: HuggingFaceTB/SmolLM2-135M-Instruct
    engine: transformers

samples: 2

prompt:  # on a CPU, a prompt's tokens cost as much as the short answer's
  system: Be brief.
  instructions: {verifiable_math: ""}

sampling:
  temperature: 0.7
  max_tokens: 24

audit:
  rate: 0  # the only worker is your own, and each new checkpoint would be calibrated first

release: {}
