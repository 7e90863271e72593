# Installs tracemill for one job, on nodes that have only Ray. From the root of the checkout:
#
#   ray job submit --runtime-env configs/ray/runtime-env.yaml -- \
#       python -m tracemill run configs/quickstart.yaml
#
# Nodes that already have vLLM use it. For GPU nodes that do not, take runtime-env-vllm.yaml.
working_dir: .
pip:
  - ${RAY_RUNTIME_ENV_CREATE_WORKING_DIR}
config:
  setup_timeout_seconds: 3600  # torch alone is several GB
