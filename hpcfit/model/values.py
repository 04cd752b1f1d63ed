"""Value types of node and job files, which accept the forms that people usually type."""

import math
import os
import re
from collections.abc import Mapping
from datetime import timedelta
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PlainSerializer, PlainValidator, WithJsonSchema

from hpcfit.core.cpulist import format_cpus, parse_cpus
from hpcfit.core.errors import InputError
from hpcfit.core.quantities import InBytes, InSeconds
from hpcfit.core.units import exact_size, parse_seconds, parse_size, parse_time, slurm_time
from hpcfit.model.launchers import LAUNCHERS

VARIABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
# bash refuses or ignores assignments to these variables.
_SHELL_VARIABLES = (
    "UID EUID PPID GROUPS RANDOM SRANDOM SECONDS LINENO BASHPID BASHOPTS SHELLOPTS _".split()
)


def text(value: Any) -> str:
    """Convert a scalar to the text that a program will receive."""
    # This fast path matters because a sweep has many values.
    if type(value) is str and "\0" not in value:
        return value
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if not isinstance(value, str | int | float):
        fix = "write one value, in quotes if it holds `: `, braces or brackets"
        raise InputError(f"{str(value)[:60]!r} is not text", fix)
    if "\0" in str(value):
        raise InputError("the text holds a NUL character", "remove it")
    return str(value)


def _filled(value: Any) -> str:
    if not text(value).strip():
        raise InputError("the value is empty", "give one, or leave the key out")
    return text(value)


def directive_text(value: Any) -> str:
    """Return the value as text. Raise InputError if an #SBATCH line cannot hold it."""
    if unfit := re.search(r"[\x00-\x1f\x7f\x85\u2028\u2029\\]", _filled(value)):
        raise InputError(f"a Slurm directive cannot hold {unfit[0]!r}", "remove that character")
    return text(value)


def _size(value: Any) -> Any:
    size = round(value) if isinstance(value, InBytes) else parse_size(text(value))
    if size <= 0:
        raise InputError("the size is zero", "give one above zero, or leave the key out")
    return InBytes.of(int(size))


def _time(value: Any) -> Any:
    value = InSeconds.of(value.total_seconds()) if isinstance(value, timedelta) else value
    if isinstance(value, InBytes) or (isinstance(value, int | float) and value < 0):
        raise InputError(f"{value} is not a time", "write it like 12h, 90m or 1-00:00:00")
    return (
        math.ceil(value) if isinstance(value, InSeconds) else InSeconds.of(parse_time(text(value)))
    )


def _span(value: Any) -> Any:
    if not isinstance(value, InSeconds | timedelta) and text(value).strip().isdigit():
        raise InputError(f"{value} has no unit", f"write {value}s or {value}m, whichever you mean")
    return _time(value)


def _seconds(value: Any) -> Any:
    seconds = parse_seconds(value) if isinstance(value, str) else None
    return value if seconds is None else seconds


def _count(value: Any) -> Any:
    if isinstance(value, bool):
        raise InputError(f"{value} is not a number", "write a whole number")
    if isinstance(value, str) and re.fullmatch(r"\d{1,3}(\.000)+", value):
        fix = "write it without a dot"
        raise InputError(f"the dot in {value} could mark decimals or thousands", fix)
    if isinstance(value, str) and re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+", value):
        return value.replace(",", "")
    return value


def lower(value: Any) -> Any:
    return value.strip().lower().lstrip("-").replace("_", "-") if isinstance(value, str) else value


def _lines(value: Any) -> tuple[str, ...]:
    return tuple(map(text, value if isinstance(value, list | tuple) else [value]))


def pairs(value: Any) -> Mapping[Any, Any]:
    if not isinstance(value, Mapping):
        raise InputError(f"{str(value)[:60]!r} is not a mapping", "write it like {name: value}")
    return value


def _env(value: Any) -> dict[str, str]:
    for name in pairs(value):
        if not VARIABLE_NAME.fullmatch(str(name)):
            fix = "write NAME: value, with letters, digits and _ in the name"
            raise InputError("this cannot name a variable", fix, key=str(name))
        if name in _SHELL_VARIABLES or name.startswith("hpcfit_"):
            raise InputError("bash or the script needs this name", "use another name", key=name)
    return {name: "" if item is None else text(item) for name, item in value.items()}


def _variable_name(value: Any) -> str:
    return next(iter(_env({text(value): ""})))


def _launcher(value: Any) -> str:
    if (name := lower(text(value))) not in LAUNCHERS:
        raise InputError(f"{name[:60]!r} is not a launcher", f"write {' or '.join(LAUNCHERS)}")
    return str(name)


def _cpus(value: Any) -> tuple[int, ...]:
    return parse_cpus(",".join(_lines(value)))


def _schema(*types: str) -> WithJsonSchema:
    return WithJsonSchema({"type": list(types) if len(types) > 1 else types[0]})


AS_IS = PlainSerializer(lambda value: value)

Text = Annotated[str, PlainValidator(_filled), _schema("string", "number")]
Directive = Annotated[str, PlainValidator(directive_text), _schema("string", "number")]
Lines = Annotated[tuple[str, ...], PlainValidator(_lines), AS_IS, _schema("array", "string")]
Env = Annotated[dict[str, str], PlainValidator(_env), _schema("object")]
VariableName = Annotated[str, PlainValidator(_variable_name), _schema("string")]
Count = Annotated[int, Field(ge=0, le=10**12), BeforeValidator(_count)]
Positive = Annotated[int, Field(ge=1, le=10**12), BeforeValidator(_count)]
Size = Annotated[int, PlainValidator(_size), PlainSerializer(exact_size), _schema("string")]
"""A size, stored in bytes."""
Time = Annotated[
    int, PlainValidator(_time), PlainSerializer(slurm_time), _schema("string", "integer")
]
"""A time limit, stored in seconds. As in Slurm, a bare number is minutes and 0 is unlimited."""
Span = Annotated[int, PlainValidator(_span), PlainSerializer(slurm_time), _schema("string")]
"""A duration, stored in seconds. The input must have a unit."""
Seconds = Annotated[
    float, Field(ge=0, allow_inf_nan=False), BeforeValidator(_seconds), _schema("string", "number")
]
"""A duration, stored in seconds. A bare number means seconds."""
Cpus = Annotated[
    tuple[int, ...],
    PlainValidator(_cpus),
    PlainSerializer(format_cpus),
    _schema("string", "integer", "array"),
]
LauncherName = Annotated[
    str, PlainValidator(_launcher), WithJsonSchema({"enum": list(LAUNCHERS), "type": "string"})
]
