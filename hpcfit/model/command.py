"""Parse a job's command to find the script, module or executable that it starts."""

import os
import re
from functools import lru_cache
from typing import Literal, NamedTuple

from hpcfit.core.errors import InputError
from hpcfit.model.words import Word, spelling, split

_PYTHON = re.compile(r"(python|pypy)[\d.]*")
Kind = Literal["script", "module", "python", "executable"]
"""What a command starts. `python` means an interpreter given options, such as -c or -X."""


class Command(NamedTuple):
    """A command, split into the parts that a launcher needs."""

    kind: Kind
    interpreter: Word | None
    """An interpreter that the command names, other than plain `python`."""
    words: tuple[Word, ...]
    """The script, module, Python options or executable, then the arguments."""
    typed: tuple[str, ...]
    """All words of the command as text, with placeholders and variables not yet filled in."""
    patterns: tuple[str, ...]
    """The words that a shell would have expanded as glob patterns."""


@lru_cache(maxsize=4)
def parse_command(command: str | tuple[str, ...]) -> Command:
    """Work out what a command starts. Raise InputError if it includes its own launcher."""
    words, patterns = split(command)
    texts = tuple(map(spelling, words))
    if not texts or not texts[0]:
        raise InputError("the command is empty", "write it like `train.py --epochs 3`")
    if re.search(r"^python[\d.]* |\.py\s", texts[0]):
        fix = "do not quote the whole command: write `-- train.py --fold 1`"
        raise InputError(f"{texts[0]!r} is one word, not a program with arguments", fix)
    _refuse_launcher(texts)
    kind, start = _kind(texts)
    return Command(
        kind, words[0] if start and texts[0] != "python" else None, words[start:], texts, patterns
    )


def _kind(texts: tuple[str, ...]) -> tuple[Kind, int]:
    """Return the command's kind, and how many leading words belong to the interpreter."""
    if texts[0].endswith(".py"):
        return "script", 0
    if not _PYTHON.fullmatch(os.path.basename(texts[0])):
        return "executable", 0
    start = 2 if texts[1:2] == ("-u",) else 1  # Drop -u, because every job already runs unbuffered.
    if texts[start:] in ((), ("-m",)) or not texts[start]:
        raise InputError("the command names no script", "write it like `python train.py`")
    if texts[start] == "-m":
        return "module", start + 1
    return "python" if texts[start].startswith("-") else "script", start


def _refuse_launcher(texts: tuple[str, ...]) -> None:
    first = os.path.basename(texts[0])
    if _PYTHON.fullmatch(first):
        rest = [text for text in texts[1:] if text != "-u"]
        first = rest[1] if rest[:1] == ["-m"] and rest[1:] else ""
    own = "give only the script and its arguments"
    if first in ("torchrun", "torch.distributed.run", "torch.distributed.launch"):
        fix = f"{own}; hpcfit starts torchrun, with `nodes` and `gpus_per_node` as its shape"
    elif first in ("srun", "mpirun", "mpiexec", "sbatch"):
        fix = f"{own}; `launcher: srun` starts one task per process"
    elif first in ("accelerate", "accelerate.commands.launch", "deepspeed"):
        fix = f"{own}; scripts written for {first} run under torchrun, which hpcfit starts"
    elif first in ("uv", "poetry", "pixi", "pdm", "conda", "mamba") and "run" in texts[1:]:
        fix = f"{own}, and set `python: {first} run python` (or --python)"
    elif first in ("apptainer", "singularity"):
        fix = f"{own}, and set `container: IMAGE` (or --container)"
    elif re.match(r"[A-Za-z_]\w*=", texts[0]):
        raise InputError("a command cannot set variables", "move the assignment under `env:`")
    else:
        return
    raise InputError(f"the command starts with the launcher {first}", fix)
