"""Programs that run only in the sandbox. They are read as text, and never imported."""
