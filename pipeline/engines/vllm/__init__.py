"""The production engine."""
