"""What to ask: the Task, its sources and its layouts."""
