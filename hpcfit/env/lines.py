"""The text that the user's shell evaluates. It is plain POSIX, for dash and zsh too."""

import os
import shlex
from collections.abc import Iterable, Mapping
from contextlib import suppress

from hpcfit.core.cgroups import usable_cores
from hpcfit.core.divide import default_workers
from hpcfit.core.gpus import accessible_gpus, visible_gpus
from hpcfit.records import variables


def shell_lines(exports: Mapping[str, str], stale: Iterable[str] = ()) -> str:
    lines = [f"unset {' '.join(names)}" for names in [sorted({*stale} - {*exports})] if names]
    lines += [f"export {name}={shlex.quote(value)}" for name, value in exports.items()]
    if variables.LIBRARY in exports:
        # Let the shell extend PYTHONPATH, since a wrapper around hpcfit may have changed our copy.
        library = f'"${variables.LIBRARY}"'
        lines.append(
            f'case "${{PYTHONPATH-}}:" in {library}:*) ;; '
            f'*) export PYTHONPATH={library}"${{PYTHONPATH:+:$PYTHONPATH}}" ;; esac'
        )
    return "".join(f"{line};\n" for line in lines)


def fallback_lines(data: str | None) -> str:
    """Return the exports that the script's launch line may rely on, for when `hpcfit env` fails."""
    workers = 0
    with suppress(Exception):
        gpus = len(visible_gpus(accessible_gpus(), os.environ))
        workers = default_workers(max(1, usable_cores() // max(1, gpus)), gpu=gpus > 0)
    defaults = {variables.WORKERS: str(workers), variables.THREADS: "1"}
    exports = {name: os.environ.get(name, value) for name, value in defaults.items()}
    return shell_lines(exports | ({variables.DATA: data} if data else {}))
