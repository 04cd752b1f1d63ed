"""Numbers and names in messages."""


def count(number: int, noun: str) -> str:
    """Format a number with its noun: `1 core`, `4 cores`, `2 processes`."""
    plural = "es" if noun.endswith(("s", "ch")) else "s"
    return f"{number:,} {noun}{'' if number == 1 else plural}"


def printable(text: str) -> str:
    """Escape unprintable characters, which could move a terminal's cursor or fail to encode."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
