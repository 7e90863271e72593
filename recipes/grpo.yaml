# The runs of grpo.py, sized for a CPU. The recipe generates their tasks.

models:
  - name: HuggingFaceTB/SmolLM2-135M-Instruct
    engine: transformers

prompt:
  system: Be brief.
  instructions: {verifiable_math: Answer in one short sentence.}

sampling:
  temperature: 0.7
  top_p: 1
  max_tokens: 96  # several times what an answer takes, so that brevity gains nothing

rollouts:
  lag: 1
