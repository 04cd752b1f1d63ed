"""Numbers and names in messages."""


def count(number: int, noun: str) -> str:
    """Format a number with its noun: `1 core`, `4 cores`, `2 processes`."""
    plural = "es" if noun.endswith(("s", "ch")) else "s"
    return f"{number:,} {noun}{'' if number == 1 else plural}"
