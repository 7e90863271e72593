"""The verifiers as the reward functions of trainers."""
