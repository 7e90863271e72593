"""The grade stage: gives traces their verdicts."""
