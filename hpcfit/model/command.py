"""Commands as words, where only variables and placeholders are not literal."""

import os
import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from hpcfit.core.errors import InputError

_VARIABLE = re.compile(r"\$(?:\{([A-Za-z_]\w*)\}|([A-Za-z_]\w*))", re.ASCII)
_PYTHON = re.compile(r"(python|pypy)[\d.]*")
_TOKEN = re.compile(r"""\s+|'[^']*'|"(?:[^"\\]|\\.)*"|\\.|[^\s'"\\]+""", re.DOTALL | re.ASCII)


class Variable(NamedTuple):
    """`$NAME`, to be expanded on the node."""

    name: str


Word = tuple[str | Variable, ...]


class Program(NamedTuple):
    """A command, taken apart for a launcher."""

    kind: Literal["script", "module", "python", "executable"]
    """`python` is an interpreter with options of its own, such as -c or -X."""
    interpreter: Word | None
    """An interpreter that the command names, other than plain `python`."""
    words: tuple[Word, ...]
    """The script, module, Python options or executable, then the arguments."""


def with_variables(text: str) -> Word:
    """Text in which `$NAME` and `${NAME}` expand."""
    pieces: list[str | Variable] = []
    position = 0
    for match in _VARIABLE.finditer(text):
        pieces += [text[position : match.start()], Variable(match[1] or match[2])]
        position = match.end()
    return tuple(piece for piece in [*pieces, text[position:]] if piece != "")


def as_path(text: str) -> Word:
    """A path, in which a leading `~` expands too."""
    return with_variables(re.sub(r"^~(?=/|$)", "${HOME}", text))


def spelling(word: Word) -> str:
    return "".join(piece if isinstance(piece, str) else f"${{{piece.name}}}" for piece in word)


def expand_here(word: Word) -> str | None:
    """The word with this process's variables, or None if one of them is unset."""
    values = [piece if isinstance(piece, str) else os.environ.get(piece.name) for piece in word]
    return None if None in values else "".join(map(str, values))


def split(command: str | Sequence[str]) -> tuple[Word, ...]:
    """A list is literal. A string splits as in a shell, but only variables expand."""
    if not isinstance(command, str):
        return tuple((word,) for word in command)
    words: list[Word] = []
    position, fresh = 0, True
    while position < len(command):
        match = _TOKEN.match(command, position)
        if not match:
            raise InputError("a quote is left open, or a backslash ends it", "close the quote")
        token, position = match[0], match.end()
        if token[0] in " \t\n\r\f\v":
            fresh = True
        elif token != "\\\n":
            pieces = _unquote(token)
            words.append(pieces if fresh else words.pop() + pieces)
            fresh = False
    return tuple(map(_joined, words))


def _unquote(token: str) -> Word:
    if token[0] == "'":
        return (token[1:-1],)
    if token[0] == "\\":
        return (token[1],)
    if token[0] != '"':
        return with_variables(token)
    parts = re.split(r'\\([$`"\\\n])', token[1:-1])  # Odd parts were escaped.
    return tuple(
        piece
        for index, part in enumerate(parts)
        for piece in ((part.strip("\n"),) if index % 2 else with_variables(part))
    )


def _joined(word: Word) -> Word:
    pieces: list[str | Variable] = []
    for piece in word:
        if pieces and isinstance(piece, str) and isinstance(pieces[-1], str):
            pieces[-1] += piece
        else:
            pieces.append(piece)
    return tuple(pieces)


def program(command: str | Sequence[str]) -> Program:
    """Work out what a command starts; one that brings its own launcher is refused."""
    words = split(command)
    texts = [spelling(word) for word in words]
    if not texts or not texts[0]:
        raise InputError("the command is empty", "write it like `train.py --epochs 3`")
    if re.search(r"^python[\d.]* |\.py\s", texts[0]):
        fix = "do not quote the whole command: write `-- train.py --fold 1`"
        raise InputError(f"{texts[0]!r} is one word, not a program with arguments", fix)
    _refuse_launcher(texts)
    if texts[0].endswith(".py"):
        return Program("script", None, words)
    if not _PYTHON.fullmatch(os.path.basename(texts[0])):
        return Program("executable", None, words)
    interpreter = None if texts[0] == "python" else words[0]
    start = 2 if texts[1:2] == ["-u"] else 1  # Every job is unbuffered.
    if texts[start:] in ([], ["-m"]) or not texts[start]:
        raise InputError("the command names no script", "write it like `python train.py`")
    if texts[start] == "-m":
        return Program("module", interpreter, words[start + 1 :])
    kind: Literal["python", "script"] = "python" if texts[start].startswith("-") else "script"
    return Program(kind, interpreter, words[start:])


def _refuse_launcher(texts: list[str]) -> None:
    first = os.path.basename(texts[0])
    if _PYTHON.fullmatch(first):
        rest = [text for text in texts[1:] if text != "-u"]
        first = rest[1] if rest[:1] == ["-m"] and rest[1:] else ""
    own = "give only the script and its arguments"
    if first in ("torchrun", "torch.distributed.run", "torch.distributed.launch"):
        fix = f"{own}; hpcfit starts torchrun, with `nodes` and `gpus_per_node` as its shape"
    elif first in ("srun", "mpirun", "mpiexec", "sbatch"):
        fix = f"{own}; `launcher: srun` starts one task a process"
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
