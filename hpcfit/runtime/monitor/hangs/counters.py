"""Reading the counters through which a node's ranks show their progress."""

from contextlib import suppress
from typing import NamedTuple

from hpcfit.core.files import list_folder
from hpcfit.node_memory.locks import in_use, remove
from hpcfit.runtime.monitor.progress import FILE_BYTES, NUMBERS_BYTES, PREFIX


class Progress(NamedTuple):
    events: int
    """Batches of any loader, optimizer steps and checkpoints."""
    steps: int
    alive_until: int
    """The Unix time by which the recording thread runs again, unless C code keeps the GIL."""
    pid: int
    rank: int
    run: int | None
    waits_for: str


def read_progress(node_folder: str) -> dict[str, Progress]:
    """Return the counters of the node's living ranks by file name, and delete those of the rest."""
    found = {}
    for name in (each for each in list_folder(node_folder) if each.startswith(PREFIX)):
        with suppress(OSError), open(path := f"{node_folder}/{name}", "rb", buffering=0) as file:
            if len(content := file.read()) < FILE_BYTES:
                continue  # Its process has not locked it yet.
            if not in_use(path):
                remove(path)
                continue
            events, steps, alive, pid, rank, run = memoryview(content)[:NUMBERS_BYTES].cast("q")
            text = content[NUMBERS_BYTES:].rstrip(b"\0").decode(errors="replace")
            found[name] = Progress(events, steps, alive, pid, rank, None if run < 0 else run, text)
    return found
