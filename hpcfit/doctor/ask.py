"""Starting the probe in the job's Python."""

import json
import os
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hpcfit.core.errors import InputError
from hpcfit.doctor import probe
from hpcfit.model.words import expand_here, spelling, split
from hpcfit.runtime.boost import tcmalloc

TIMEOUT_SECONDS = 180
"""The time limit for each library. A first import from a shared file system can take minutes."""
_FIX = "name an interpreter, like --python .venv/bin/python or --python 'uv run python'"
# `-c` would let a stray json.py or numpy.py in the current folder stand in for the real one.
_START = "import sys; sys.path[:] = filter(None, sys.path); exec(sys.argv.pop())"


def interpreter(python: str | Sequence[str] | None) -> list[str]:
    """Return the command that starts the job's Python."""
    if python is None:
        return ["python" if shutil.which("python") else "python3"]
    if isinstance(python, str) and os.path.isfile(python):
        return [python if shutil.which(python) else os.path.abspath(python)]
    words = []
    for word in split(python).words:
        if (text := expand_here(word)) is None:
            raise InputError(f"a variable in {spelling(word)} is not set", "set it", key="python")
        words.append(os.path.expanduser(text))
    if not words:
        raise InputError("it is empty", _FIX, key="python")
    return words


def ask(words: Sequence[str], timeout: int = TIMEOUT_SECONDS) -> dict[str, Any]:
    """Run the probe with this Python command, and return its answer.

    The command itself has no time limit, since srun may queue and uv may install packages.
    """
    sources = [Path(str(each.__file__)).read_text(encoding="utf-8") for each in (tcmalloc, probe)]
    try:
        done = subprocess.run(
            [*words, "-c", _START, str(timeout), *sources],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            check=False,
        )
    except OSError as error:
        raise InputError(f"cannot start {words[0]}: {error.strerror}", _FIX) from None
    for line in done.stdout.splitlines():
        # srun may put a task's number in front.
        if (text := line.partition(probe.MARK)[2]).startswith('{"python"'):
            answer: dict[str, Any] = json.JSONDecoder().raw_decode(text)[0]
            return answer
    said = done.stderr.strip().rpartition("\n")[2][:300]
    cause = f"`{shlex.join(words)}` did not answer as Python 3.7 or later would"
    raise InputError(f"{cause} (exit status {done.returncode}){said and ': '}{said}", _FIX)
