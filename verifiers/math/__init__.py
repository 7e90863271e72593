"""The math verifier: find the final answer, read it, compare it with the gold answer."""
