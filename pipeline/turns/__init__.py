"""The turns stage: tools and environments answer a model's turn, or end its episode."""
