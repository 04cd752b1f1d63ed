"""Making sure that a framework's function is one that a hook was compared with."""

import hashlib
import inspect
from collections.abc import Container
from typing import Any

from hpcfit.runtime.hooks.hook import Unsupported


def known_source(function: Any, digests: Container[str]) -> str:
    """Return the digest of the function's source, or raise Unsupported if it is not among these.

    Researchers edit their copy of a framework without changing its version number.
    """
    try:
        source = inspect.getsource(function.__code__)
    except (AttributeError, OSError, TypeError):
        source = ""
    if (digest := hashlib.sha256(source.encode()).hexdigest()[:16]) not in digests:
        name = getattr(function, "__qualname__", "the function")
        raise Unsupported(f"the source of {name} is not one that it was compared with")
    return digest
