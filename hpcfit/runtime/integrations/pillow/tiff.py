"""Caching Pillow's compressed TIFF, which reaches the hooked decoder through another method."""

import sys
from typing import Any

from hpcfit.runtime.hooks.hook import InstalledHook, release_of
from hpcfit.runtime.integrations.pillow.decode import announce


def adapt(plugin: Any, hook: InstalledHook) -> None:
    # Before Pillow 10.4, decoding moves the file's position, which later reads depend on.
    if release_of(sys.modules["PIL"].__version__) >= [10, 4]:
        announce(plugin.TiffImageFile, "_load_libtiff")
