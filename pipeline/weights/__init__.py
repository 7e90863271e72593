"""Weights that change: snapshots, the patches between them, and a worker's copy."""
