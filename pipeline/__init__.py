"""The stages that take a task to a stored trace."""
