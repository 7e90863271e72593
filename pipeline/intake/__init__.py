"""Takes models and tasks into a run, before any GPU time is spent."""
