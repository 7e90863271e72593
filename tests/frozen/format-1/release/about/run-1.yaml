seed: 0
samples: 2
stop:
  correct: null
  tokens: null
  hours: null
  cost: null
prompt:
  system: null
  instructions:
    verifiable_math: ''
sampling:
  temperature: 0.6
  top_p: 0.95
  top_k: null
  max_tokens: 72
audit:
  proofs: true
  rate: 1.0
  calibration_traces: 8
  calibration_tokens: null
tasks:
  source:
  - tasks.csv
  shuffle: false
  seed: 0
  on_bad_row: stop
  remove_duplicates: near
  similarity: 0.7
  overlap: 0.6
  bad_references: ignore
  proof_questions: flag
models:
- name: tiny
  revision: sha256:7e3b95bff36fd2267d1303fb20a740c3f8714d67a11b5a39f2844fcdcadd44d1
  dtype: auto
  sampling:
    temperature: 0.6
    top_p: 0.95
    top_k: null
    max_tokens: 72
  writes_data: true
verify:
  code:
    sandbox: auto
    cpu_seconds: 10.0
    wait_seconds: 10.0
    memory_mb: 1024
    processes: 64
    output_mb: 64
    float_tolerance: 1.0e-06
    packages:
    - numpy
  second_look: false
