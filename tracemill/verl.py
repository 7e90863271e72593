"""For verl: `reward.custom_reward_function.path=pkg://tracemill.verl`."""

from tracemill.verifiers.rewards.verl import compute_score

__all__ = ["compute_score"]
