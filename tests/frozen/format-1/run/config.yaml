out: run
seed: 0
samples: 3
goal: null
stop:
  correct: null
  tokens: null
  hours: null
  cost: null
tasks:
  subset: null
  split: null
  revision: null
  sheet: null
  columns: {}
  task_type: null
  tools: null
  where: {}
  source:
  - tasks.csv
  limit: null
  shuffle: false
  seed: 0
  on_bad_row: stop
  remove_duplicates: near
  similarity: 0.7
  decontaminate: []
  overlap: 0.6
  bad_references: ignore
  proof_questions: flag
prompt:
  system: null
  instructions:
    verifiable_math: ''
tools:
  max_turns: 8
  format: auto
models:
- name: ./tiny
  revision: sha256:7e3b95bff36fd2267d1303fb20a740c3f8714d67a11b5a39f2844fcdcadd44d1
  engine: transformers
  dtype: auto
  quantization: null
  context: null
  template_args: {}
  sampling:
    temperature: 0.6
    top_p: 0.95
    top_k: null
    max_tokens: 72
  calibration: null
  weights_gb: null
  writes_data: true
  workers:
  - count: null
    gpus: null
    nodes: null
    pipeline_parallel: null
    accelerators: []
    batch_size: null
    engine: null
    dtype: null
    audits: true
    vllm: {}
  endpoint: null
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
  custom: {}
  pass_marks: {}
  second_look: false
  workers: 1
  max_workers: null
  judge: null
cluster:
  address: null
  start_seconds: 3600.0
  lease_seconds: 600.0
  node_seconds: 300.0
  prices: {}
  metrics_port: null
store:
  flush_seconds: 60.0
  part_mb: 128.0
  backlog_mb: 2048.0
  mirror: null
gateway: null
release: null
plan: null
