"""The shell that puts workers and verifiers on Ray."""
