"""Engines: what generates tokens and reads hidden states."""
