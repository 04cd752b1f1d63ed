"""Turning a Hydra sweep, such as `train.py -m lr=0.1,0.01`, into packed runs.

Each run keeps `-m` and gets one value for every swept key. So a sweep that the program's own
configuration adds still happens, within each run.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from hpcfit.core.errors import InputError
from hpcfit.model.command import Command
from hpcfit.model.runs import MAX_RUNS, PLACEHOLDERS, RUN_DIR, Values, every_combination
from hpcfit.model.words import Word, spelling

_MULTIRUN = {"-m", "--multirun", "hydra.mode=MULTIRUN"}
_OPTIONS_WITH_VALUE = {"-cn", "-cp", "-cd", "--config-name", "--config-path", "--config-dir"}
_OVERRIDE = re.compile(r"([+~]*[A-Za-z_$][\w$./@-]*)=(.*)|~[\w$./@-]+", re.DOTALL)
_FUNCTION = re.compile(r"([a-z_]+)\s*\((.*)\)", re.DOTALL)
# A comma counts only outside quotes and brackets, and without a backslash before it.
_TOKEN = re.compile(r"""\\.|'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|.""", re.DOTALL)
_FOLDER = "hydra.sweep.dir"
_LEAVE_IT = "or give `--launcher none --gpus-per-node 1` to leave the sweep to Hydra"


class Multirun(NamedTuple):
    runs: tuple[Values, ...]
    words: tuple[Word, ...]
    """The command's words, with a placeholder for each swept value."""


def find_multirun(command: Command) -> Multirun | None:
    """Return the sweep, or None if this is no command of Hydra's for several runs."""
    if (overrides := _overrides(command)) is None:
        return None
    words, choices, folder = list(command.words), dict[str, list[str]](), "{run_dir}"
    for position, (key, value) in overrides.items():
        if key.lstrip("+") in ("hydra/launcher", "hydra/sweeper") and value != "basic":
            raise _refusal(f"hpcfit cannot take the place of {key}={value}", "remove it")
        if key == _FOLDER:
            folder = ""
            words[position] = _with_subfolder(words[position])
        elif not _depends_on_the_job(words[position]):
            # A key with one value is a part of what tells a run from another job's too.
            if "=" in spelling(words[position]) and not key.startswith(("hydra.", "~")):
                name = _placeholder(key, choices)
                choices[name], words[position] = _values(key, value), (f"{key}={{{name}}}",)
        elif _values(key, value) != [value]:
            cause = f"the values of {key} have a variable or a placeholder"
            raise _refusal(cause, "put that part in a key of its own")
    if all(len(values) == 1 for values in choices.values()):
        cause = "hpcfit finds no sweep in the overrides, and every rank would run all of Hydra's"
        raise _refusal(cause, "write its values there, as in lr=0.1,0.01, or leave -m out")
    # Hydra numbers every run 0, as each is alone. The `hydra.run_dir` hook sets this number.
    added = ["hydra.job.num={index}", *([f"{_FOLDER}='{folder}'"] if folder else [])]
    last = max(overrides) + 1  # Hydra wants all overrides next to each other.
    words[last:last] = [(each,) for each in added]
    return Multirun(every_combination(choices), tuple(words))


def _refusal(cause: str, fix: str) -> InputError:
    return InputError(cause, f"{fix}; {_LEAVE_IT}", key="command")


def _overrides(command: Command) -> dict[int, tuple[str, str]] | None:
    """Return the key and value at each position, if Hydra's multirun explains every argument.

    Another program's `-m resnet`, or a bare `-m`, is thus left alone.
    """
    texts = [spelling(word) for word in command.words]
    if command.kind == "python" or not _MULTIRUN.intersection(texts[1:]) or texts[1:] == ["-m"]:
        return None
    found = {}
    for position, text in enumerate(texts[1:], 1):
        if texts[position - 1] in _OPTIONS_WITH_VALUE or text in ("-m", "--multirun"):
            continue
        if override := _OVERRIDE.fullmatch(text):
            found[position] = override[1] or text, override[2] or ""
        elif text.partition("=")[0] not in _OPTIONS_WITH_VALUE:
            return None
    return found


def _values(key: str, value: str) -> list[str]:
    """Return the values as they were typed, since Hydra parses each again."""
    if len(parts := list(_separated(value))) > 1:
        if "" in parts:
            raise _refusal(f"{key}={value} has an empty value", "put no space after a comma")
        return parts
    if not (call := _FUNCTION.fullmatch(value.strip())):
        return [value]
    arguments = list(_separated(call[2]))
    if call[1] == "choice" and "" not in arguments:
        return arguments
    if call[1] == "range" and len(arguments) <= 3:
        numbers = [int(each) for each in arguments if re.fullmatch(r"-?\d{1,15}", each)]
        is_valid = len(numbers) == len(arguments) and numbers[2:] != [0]
        if is_valid and 0 < len(steps := range(*numbers)) <= MAX_RUNS:
            return list(map(str, steps))
    cause = f"hpcfit cannot expand {key}={value}"
    raise _refusal(cause, "list the values with commas, or use choice or a range of integers")


def _separated(value: str) -> Iterator[str]:
    part, depth = "", 0
    for token in _TOKEN.findall(value):
        depth += (token in ("(", "[", "{")) - (token in (")", "]", "}"))
        if token == "," and depth == 0:
            yield part.strip()
            part = ""
        else:
            part += token
    yield part.strip()


def _depends_on_the_job(word: Word) -> bool:
    names = "|".join((*PLACEHOLDERS, RUN_DIR))
    return any(not isinstance(p, str) or re.search(rf"(?<!\$)\{{({names})\}}", p) for p in word)


def _placeholder(key: str, taken: dict[str, list[str]]) -> str:
    name = re.sub(r"\W", "_", key.lstrip("+~"), flags=re.ASCII)
    while name in (*PLACEHOLDERS, RUN_DIR, *taken):
        name += "_"
    return name


def _with_subfolder(word: Word) -> Word:
    """Give each run a folder of its own within the one that the user has named."""
    *rest, last = word
    if isinstance(last, str) and last.endswith(("'", '"')):
        return (*rest, f"{last[:-1]}/run-{{index}}{last[-1]}")
    return (*word, "/run-{index}")
