"""How models mark their reasoning, and the one form in which tracemill stores it."""
