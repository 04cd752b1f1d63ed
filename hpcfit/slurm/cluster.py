"""Queries for the cluster's nodes, partitions and settings."""

from hpcfit.core.errors import InputError
from hpcfit.slurm.commands import NoAnswerError, run

_FIX = "run this on the cluster, or save `scontrol show node` there and name that file"


def show(*what: str, required: bool = True) -> str:
    """Return the output of `scontrol show` as text, since --json needs a plugin that sites lack."""
    try:
        reply = run("scontrol", "--all", "show", *what)
    except NoAnswerError as error:
        raise InputError(error.cause, _FIX) from None
    if reply.status and required:
        said = (reply.stderr or reply.stdout).strip().rpartition("\n")[2]
        cause = f"`scontrol show {' '.join(what)}` failed with status {reply.status}: {said}"
        raise InputError(cause, _FIX)
    return reply.stdout
