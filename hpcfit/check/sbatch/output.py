"""Predict the output of the few commands that scripts use to compute numbers and host names."""

import re
from collections.abc import Callable, Sequence

from hpcfit.check.bash.arithmetic import Number
from hpcfit.check.bash.expand import sequence
from hpcfit.check.bash.text import OWN_HOST, SOMETHING, TASK_RANK, UNKNOWN, Text, at, join
from hpcfit.check.sbatch.calls import Call
from hpcfit.check.sbatch.request import Request
from hpcfit.core.threads import POOLS

_HOOK = {"hook", "shell-hook", "init", "activate"}
# These commands count the CPUs of the whole node, and not those that the job may use.
_COUNTS_THE_NODE = re.compile(
    r"nproc --all|getconf _NPROCESSORS_(ONLN|CONF)|grep -c \^?processor /proc/cpuinfo"
    r"|python[0-9.]* -c import (os|multiprocessing); ?print\(\2\.cpu_count\(\)\)"
)


def _rows(rows: Sequence[object]) -> str:
    return "".join(f"{row}\n" for row in rows)


def _unknown_rows(number: int | None) -> str:
    return _rows([SOMETHING] * number) if number and number <= 64 else UNKNOWN


def _seq(numbers: list[int | None]) -> str:
    match numbers:
        case [int(last)]:
            return _rows(sequence(1, last))
        case [int(first), int(last)]:
            return _rows(sequence(first, last))
        case [int(first), int(step), int(last)] if step:
            return _rows(sequence(first, last, step))
    return UNKNOWN


def _hpcfit_env(call: Call) -> str:
    """Model the exports that `hpcfit env` prints.

    Their values are unknown, since they depend on the allocation. A limit that the user has already
    exported is kept.
    """
    names = [pool.variable for pool in POOLS if pool.variable not in call.env]
    names += ["HPCFIT_WORKERS", "HPCFIT_THREADS"]
    names += ["HPCFIT_DATA"] * any(word.text.partition("=")[0] == "--data" for word in call.words)
    return "export " + " ".join(f"{name}={SOMETHING}" for name in names)


def printed(
    call: Call, stdin: Text | None, request: Request, calculate: Callable[[str, int], Number]
) -> Text:
    arguments, step = call.words[1:], call.context.step
    given = stdin.text if stdin else UNKNOWN
    text = TASK_RANK if TASK_RANK in given + join(arguments).text else UNKNOWN
    match [call.name, *(word.text for word in arguments)]:
        case _ if call.is_hpcfit_env:
            text = _hpcfit_env(call)
        case ["echo", *rest] if not rest or not rest[0].startswith("-"):
            return join([join(arguments, " "), at(call.line, "\n")])
        case ["cat"] | ["tee", *_] if stdin:
            return stdin
        case ["expr", *rest] if ":" not in rest:
            text = str(calculate(" ".join(rest), call.line))
        case ["bc"] if "." not in given and "^" not in given:
            text = str(calculate(given, call.line))
        case ["seq", *_]:
            text = _seq([word.number for word in arguments])
        case ["hostname", *_]:
            text = OWN_HOST if step and not call.context.elsewhere else SOMETHING
        case ["conda" | "mamba" | "micromamba" | "pixi" | "pyenv", *rest] if _HOOK.intersection(
            rest
        ):
            text = ":"  # Its output only activates an environment, so a no-op stands in for it.
        case ["mktemp", *rest]:
            text = f"/dev/shm/{SOMETHING}" if "/dev/shm" in " ".join(rest) else SOMETHING
        case command if _COUNTS_THE_NODE.fullmatch(" ".join(command)):
            text = str(request.node_cpus or SOMETHING)
        case ["nproc"] if not step and not call.env_open:
            # nproc obeys OMP_NUM_THREADS.
            limit = call.env.get("OMP_NUM_THREADS")
            text = limit.text if limit else str(request.usable_cpus or SOMETHING)
        case ["scontrol", "show", "hostname" | "hostnames", *_]:
            text = _unknown_rows(request.nodes)
        case ["nvidia-smi", "-L" | "--list-gpus"] if not step:
            text = _unknown_rows(request.gpus)
        case ["head", "-1" | "-n1"] | ["head", "-n", "1"]:
            text = given.partition("\n")[0]
        case ["wc", "-l"] if UNKNOWN not in given and given.endswith("\n"):
            text = str(given.count("\n"))
    return at(call.line, text)
