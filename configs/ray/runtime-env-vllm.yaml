# As runtime-env.yaml, and it also installs vLLM on each node.
working_dir: .
pip:
  - ${RAY_RUNTIME_ENV_CREATE_WORKING_DIR}[vllm]
config:
  setup_timeout_seconds: 3600
