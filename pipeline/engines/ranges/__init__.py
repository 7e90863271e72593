"""Runs a range of a model's layers on either engine, as a stage of a group does."""
