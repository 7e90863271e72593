"""Verifies responses outside a run, for `tracemill verify` and `tracemill regrade`."""
