"""Reads runs: in Python, in notebooks and in the browser."""
