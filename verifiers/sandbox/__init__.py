"""Runs code that nobody has read, cut off from the machine and from the next program."""
