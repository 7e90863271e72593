"""Serves rollouts to an RL trainer: the run's side, the trainer's side, and TRL."""
