"""Supplies the judge that verifiers refer to: an endpoint, or a model of our own."""
