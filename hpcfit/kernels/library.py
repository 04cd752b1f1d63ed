"""Loading the compiled kernels, for the widest instruction set that this CPU has."""

import ctypes
import os
from pathlib import Path
from typing import Any

from hpcfit.kernels import build

SET_NAMES = {"portable": "portable code", "avx2": "AVX2", "avx512": "AVX-512"}


class Unavailable(Exception):
    """The kernels cannot be used on this machine. The text says why."""

    def fix(self, python: str) -> str:
        """Say how to get them, given the interpreter in which hpcfit is installed."""
        where = f"where a C compiler for {os.uname().machine} is available"
        return f"run `{python} -m hpcfit.kernels.build` {where}"


class Declined(Exception):
    """A kernel leaves this input to the library. The text says why, in a few words."""


class Library:
    """The kernels of one instruction set. Calling one releases the GIL."""

    def __init__(self, path: Path, widest: str = "avx512") -> None:
        try:
            self._compiled = ctypes.CDLL(str(path))
        except OSError as error:
            raise Unavailable(f"they cannot be loaded: {error}") from None
        names = list(build.INSTRUCTION_SETS)
        supported: int = self._compiled.widest_instruction_set()
        self.instruction_set = names[min(supported, names.index(widest))]

    def run(self, kernel: str, *arguments: Any) -> bool:
        """Return whether the kernel has done its work. Every integer is passed with 64 bits."""
        function = getattr(self._compiled, f"{kernel}_{self.instruction_set}")
        if function.argtypes is None:
            # On the 64-bit machines that we build for, a pointer's type fits integers too.
            function.argtypes = [ctypes.c_void_p] * len(arguments)
        return bool(function(*arguments))


def load(widest: str = "avx512") -> Library:
    machine, built = os.uname().machine, build.KERNELS.built()
    if not built:
        raise Unavailable("hpcfit was installed without them, as it is when there is no C compiler")
    if (path := build.FOLDER / build.KERNELS.file_name(machine)) not in built:
        others = " and ".join(each.stem.split("-", 2)[2] for each in built)
        raise Unavailable(f"they were built for {others}, and this machine is {machine}")
    return Library(path, widest)
