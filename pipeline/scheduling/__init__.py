"""The rules of a run, as plain synchronous Python with the clock passed in."""
