"""Finding a stored class by its name."""

import sys
from typing import Any


def loaded_class(module: str, name: str) -> Any:
    """Return the class of this name, or None, without importing anything."""
    found: Any = sys.modules.get(module)
    for part in name.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    return found if isinstance(found, type) else None
