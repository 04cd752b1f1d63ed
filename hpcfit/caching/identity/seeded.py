"""Computing a dataset's samples, each from seeds of its own.

The seeds follow from the key and the slot. So a draw is the same whichever process or node
computes it, and the training's random numbers do not depend on what the cache holds.
"""

import hashlib
import json
import operator
import random
import struct
import sys
from typing import Any, NamedTuple


def key_digest(key: str, length: int, epochs: int | None) -> bytes:
    """Return the source of a cache's seeds. Files of format 1 are named by it, so it is fixed."""
    return hashlib.sha256(json.dumps([key, length, epochs]).encode()).digest()


class SeededDataset(NamedTuple):
    dataset: Any
    length: int
    epochs: int | None
    seeds: bytes
    generators: tuple[Any, ...] = ()
    """The dataset's own generators, if it draws from them for each sample."""
    read: Any = operator.getitem
    """The function that reads a sample, given the dataset and an index."""

    @property
    def slots(self) -> int:
        return self.length * (self.epochs or 1)

    def seed(self, slot: int) -> None:
        # Each library gets its own base, since numpy and torch make the same numbers from one seed.
        python_base, numpy_base, torch_base = struct.unpack_from("<3I", self.seeds, 8)
        step = slot * 0x9E3779B1  # The factor is odd, so no two of 2**32 slots share a seed.
        random.seed(python_base + step)
        if numpy := sys.modules.get("numpy"):
            numpy.random.seed((numpy_base + step) % 2**32)
        if torch := sys.modules.get("torch"):
            torch.default_generator.manual_seed((torch_base + step) % 2**32)
        for number, generator in enumerate(self.generators):
            from hpcfit.caching.identity.generators import reseed

            base = hashlib.sha256(self.seeds + b"%d" % number).digest()
            reseed(generator, (int.from_bytes(base[:4], "little") + step) % 2**32)

    def reseeded(self, attempt: int) -> "SeededDataset":
        """Return the dataset with other seeds, to find out whether its samples are random."""
        return self._replace(seeds=hashlib.sha256(self.seeds + bytes([attempt])).digest())

    def compute(self, slot: int) -> Any:
        """Return a slot's sample. This changes the generators: see `generators_kept`."""
        draw, index = divmod(slot, self.length)
        self.seed(slot)
        if self.epochs and hasattr(self.dataset, "set_epoch"):
            self.dataset.set_epoch(draw)
        return self.read(self.dataset, index)
