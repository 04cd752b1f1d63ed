"""Which draw of a random dataset is being read."""

from multiprocessing import context
from typing import Any

from hpcfit.core.notes import warn

_DRAW, _READS, _TOLD, _WARNED = range(4)


class SharedEpoch:
    """The current draw and read count, kept in shared memory so that running workers share them."""

    def __init__(self, key: str, length: int, epochs: int, cells: Any = (0, 0, 0, 0)) -> None:
        from multiprocessing.sharedctypes import RawArray

        self._key, self._length, self._epochs = key, length, epochs
        self._cells = RawArray("q", cells) if isinstance(cells, tuple) else cells

    @property
    def draw(self) -> int:
        return int(self._cells[_DRAW])

    def set(self, epoch: int) -> None:
        self._cells[_DRAW], self._cells[_TOLD] = epoch % self._epochs, True

    def slot(self, index: int) -> int:
        """Return the slot for an index. If the epoch is never set, infer it from the reads."""
        cells = self._cells
        if not cells[_TOLD] and self._epochs > 1:
            cells[_READS] += 1
            # Wait until well into a second epoch, so that a few extra reads do not count.
            if cells[_READS] > 1.5 * self._length:
                cells[_DRAW] = (cells[_READS] - 1) // self._length % self._epochs
                if not cells[_WARNED]:
                    cells[_WARNED] = True
                    warn(
                        f"cache {self._key!r} goes through its {self._epochs} draws by counting "
                        "reads; for a run that repeats, call set_epoch(epoch) on the cached dataset"
                    )
        return int(cells[_DRAW]) * self._length + index

    def __reduce__(self) -> tuple[Any, ...]:
        # Shared memory can only be handed to a process that is being started.
        cells = self._cells if context.get_spawning_popen() else tuple(self._cells)
        return SharedEpoch, (self._key, self._length, self._epochs, cells)
