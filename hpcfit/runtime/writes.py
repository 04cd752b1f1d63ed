"""Who is told of the files that compiled code writes, which Python's own `open` does not see."""

from collections.abc import Callable

watchers: list[Callable[[str], str]] = []
"""Each gets the path that is about to be written, and returns the one to write to."""
