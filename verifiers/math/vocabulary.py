"""Sets of words and of LaTeX commands, written as running text."""


def vocabulary(words: str) -> frozenset[str]:
    return frozenset(words.split())


def commands(names: str) -> frozenset[str]:
    return frozenset(f"\\{name}" for name in names.split())
