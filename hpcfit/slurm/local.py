"""What the sbatch on this machine says about itself. The controller is not asked."""

import os
import re
from typing import NamedTuple

from hpcfit.slurm.commands import NoAnswerError, is_installed, run


class LocalSbatch(NamedTuple):
    release: tuple[int, int]
    options: frozenset[str]
    """The long options in its help, which include those of the site's plugins."""


def parse_release(text: str) -> tuple[int, int] | None:
    found = re.fullmatch(r"(?:slurm\S* +)?([0-9]{2})\.([0-9]{1,2})(?:[.-]\S*)?", text.strip())
    return (int(found[1]), int(found[2])) if found else None


def _ask(option: str) -> str:
    # Without its configuration file, sbatch searches for a minute before it prints anything.
    try:
        reply = run("timeout", "2", "sbatch", option)
    except NoAnswerError:
        return ""
    return "" if reply.status else reply.stdout


def slurm_is_here() -> bool:
    """Return whether Slurm is installed and configured, so that its commands will not stall."""
    configuration = os.environ.get("SLURM_CONF", "/etc/slurm/slurm.conf")
    return is_installed() and (os.path.isfile(configuration) or bool(_ask("--version")))


def local_sbatch() -> LocalSbatch | None:
    """Return sbatch's release and options, or None if Slurm is not installed and configured."""
    release = parse_release(_ask("--version")) if is_installed() else None
    if not release:
        return None
    return LocalSbatch(release, frozenset(re.findall(r"--([a-z][\w-]*)", _ask("--help"))))
