"""Verifiers for programs, and for predictions of what a program gives."""
