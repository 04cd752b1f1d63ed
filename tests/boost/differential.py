"""Comparing a read with and without the hooks, in one process. The framework scripts use it too."""

import atexit
import io
import itertools
import math
import os
import re
import shutil
import tempfile
import warnings
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path
from unittest import mock

from hpcfit.runtime import integrations
from hpcfit.runtime.boost import decode
from hpcfit.runtime.boost.decode import reading, sources
from hpcfit.runtime.hooks import hook
from hpcfit.runtime.hooks.counts import OFF, read_counts
from hpcfit.runtime.integrations import HOOKS

_numbers = itertools.count()


def scratch_folder(parent=None):
    folder = tempfile.mkdtemp(prefix="hpcfit-test-", dir=parent)
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


def installed_hook(name, node_folder):
    with mock.patch.dict(os.environ, _HPCFIT_NODE_DIR=node_folder):
        return hook.InstalledHook(name, None)


def install_now(row, node_folder):
    """Put a row of the table in place in this process, as a job would on import."""
    for module in map(import_module, row.modules):
        hook.adapt(row, integrations.__name__, module, installed_hook(row.name, node_folder))


class Boost:
    """Hooks that are in place only within `on()`. `hooked` lists what they replace."""

    def __init__(self, libraries, hooked):
        self.folder, self.files = scratch_folder("/dev/shm"), Path(scratch_folder())
        plain = [getattr(owner, name) for owner, name in hooked]
        for library in libraries:
            rows = (each for each in HOOKS if each.name.endswith((".decode", ".preprocess")))
            [row] = (each for each in rows if library in each.modules)
            with mock.patch.dict(os.environ, _HPCFIT_CACHE_BYTES=str(1 << 28)):
                install_now(row, self.folder)
        self._plain = list(zip(hooked, plain, strict=True))
        self._boosted = [(place, getattr(*place)) for place in hooked]
        assert all(getattr(*place) is not value for place, value in self._plain)
        self._put(self._plain)

    @staticmethod
    def _put(values):
        for (owner, name), value in values:
            setattr(owner, name, value)

    @contextmanager
    def on(self, *, by_status=False, everything=True):
        """Files are known by status or else by hash. `everything` is stored, gain or not."""
        with ExitStack() as patches:
            if everything:
                limits = {"FETCH_NS": -math.inf, "MAX_WASTED_READS": math.inf}
                patches.enter_context(mock.patch.multiple(reading, **limits))
            settled = {"any": -math.inf} if by_status else {}
            kinds = {"_filesystem_type": lambda device: "any", "SETTLED_SECONDS": settled}
            patches.enter_context(mock.patch.multiple(sources, **kinds))
            self._put(self._boosted)
            patches.callback(self._put, self._plain)
            yield

    def hits(self):
        return getattr(decode.statistics(self.folder), "hits", 0)

    def entries(self):
        return getattr(decode.statistics(self.folder), "entries", 0)

    def write(self, content, suffix=""):
        path = self.files / f"{next(_numbers)}{suffix}"
        path.write_bytes(content)
        return path

    def compare(self, read, *, by_status=False):
        """Read plainly and three times boosted. Return the outcome, and whether the last was a hit.

        `read` returns what it saw, and then spoils the result, which must not reach the store.
        """
        expected = outcome(read)
        with self.on(by_status=by_status):
            for _ in range(3):
                before = self.hits()
                found = outcome(read)
                assert found == expected, first_difference(found, expected)
        assert OFF not in {key.event for key in read_counts(self.folder)}, "a hook failed"
        return expected[0], self.hits() > before

    def assert_hit(self, read, **options):
        result, hit = self.compare(read, **options)
        assert hit and not isinstance(result, Raised), str(result)[:500]
        return result

    def assert_passes_through(self, read, **options):
        result, hit = self.compare(read, **options)
        assert not hit
        return result


def first_difference(*outcomes):
    texts = list(map(str, outcomes))
    at = next((at for at, (a, b) in enumerate(zip(*texts, strict=False)) if a != b), 0)
    return "\n!=\n".join(text[max(0, at - 300) : at + 300] for text in texts)


class Raised(str):
    """An error's type and text."""


def outcome(read):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        warnings.simplefilter("ignore", ResourceWarning)  # It comes when the collector does.
        try:
            result = read()
        except Exception as error:
            result = Raised(re.sub("0x[0-9a-f]+", "", f"{type(error).__name__}: {error}"))
    return result, [(w.category, str(w.message), w.filename, w.lineno) for w in caught]


def seen_of_array(array):
    """All that can be seen of a NumPy array, which is then overwritten."""
    if not hasattr(array, "strides"):
        return array
    kind = type(array), array.dtype.descr, array.dtype.char, array.dtype.isnative
    content = array.tolist() if array.dtype.hasobject else array.tobytes()
    seen = kind, array.shape, array.strides, str(array.flags), content
    if array.flags.writeable:
        array[...] = 1
    return seen


def damaged(content, where, how):
    """A file that is cut short, or has one byte changed, at a share of its length."""
    at = int(where * (len(content) - 1))
    return content[:at] + (bytes([content[at] ^ how]) + content[at + 1 :] if how else b"")


def picture(mode, size, seed):
    import numpy as np
    from PIL import Image

    noise = np.random.default_rng(seed).bytes(4 * size[0] * size[1])
    image = Image.frombytes(mode, size, noise)
    if mode == "P":
        image.putpalette(np.random.default_rng(seed).bytes(768))
    return image


def encoded(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def exif_with(orientation):
    from PIL import Image

    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif.tobytes()
