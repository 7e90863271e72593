# A run that others can join. It works on one machine without a GPU:
#
#   tracemill run configs/open-pool.yaml
#   tracemill join http://127.0.0.1:8750 --name you     # in a second terminal
#   tracemill contributors ~/tracemill-runs/open-pool
#
# Read docs/contributors.md before you let other machines in.

out: ~/tracemill-runs/open-pool

tasks:
  source: starter

models:
  - name: HuggingFaceTB/SmolLM2-135M-Instruct
    workers: {count: 1, batch_size: 4}  # your own: it audits first, and generates when it can

samples: 8

sampling:
  max_tokens: 96

gateway:
  port: 8750
  entry: open  # by default a newcomer needs an invitation
  # host: 0.0.0.0  # for other machines. It then speaks TLS, and prints the command to join with
  # relay_port: 8751  # for groups that share a model. A firewall must let this in too
