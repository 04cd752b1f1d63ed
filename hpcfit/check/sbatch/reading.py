"""Work out once what a script asks for and what it starts. Every rule reads the result."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from hpcfit.check.bash.options import Options
from hpcfit.check.bash.outline import Outline
from hpcfit.check.bash.state import Budget
from hpcfit.check.bash.syntax import parse
from hpcfit.check.bash.text import Text, Unreadable, numbered
from hpcfit.check.sbatch.calls import Call
from hpcfit.check.sbatch.directives import Directives, read_directives
from hpcfit.check.sbatch.known_options import Release
from hpcfit.check.sbatch.request import Request, read_request
from hpcfit.check.sbatch.shell import Shell, shebang
from hpcfit.check.sbatch.trainings import TrainingCall, find_trainings, is_chore

if TYPE_CHECKING:
    from hpcfit.model.node import Node

_OTHER_LANGUAGE = re.compile(r"#![^\r\n#]{0,200}(python|csh|fish|perl|Rscript|julia|uv run)")


class Cluster(NamedTuple):
    """What is known of where a script will run."""

    node: "Node | None" = None
    release: Release | None = None
    # These are the options that the local sbatch lists, if this machine is on the cluster.
    local_options: frozenset[str] | None = None


class Script(NamedTuple):
    source: str
    rows: list[str]
    cluster: Cluster
    directives: Directives
    request: Request
    outline: Outline
    calls: list[Call]  # The calls are in the order in which they run.
    trainings: list[TrainingCall]
    others: list[Call]  # These calls are neither trainings nor chores, so they could do anything.
    traps: Mapping[str, Text]
    replaced: bool  # True if `exec` replaces the batch shell.
    # Maps each script that this one writes and submits to its sbatch options.
    submitted: Mapping[Text, Options]
    unread: str  # This says why only the directives were read, and is empty if all was read.
    skipped: int  # This is the first line that a conditional `exit` kept from being read, or 0.

    @property
    def node(self) -> "Node | None":
        return self.cluster.node

    @property
    def programs(self) -> list[Call]:
        """All calls except housekeeping commands (chores)."""
        return [*self.others, *(training.call for training in self.trainings)]

    @property
    def main_trainings(self) -> list[TrainingCall]:
        """The trainings, less what only prepares or sums up for one that is evidently the work."""
        if not any(training.says_training for training in self.trainings):
            return self.trainings
        return [t for t in self.trainings if t.says_training or t.call.context.background]


def _launches(shell: Shell) -> set[int]:
    """Return the lines that start a training, a step or another script."""
    trainings = [training.call for training in find_trainings(shell.calls, shell.request)]
    scripts = [call for call in shell.calls if call.is_script and not is_chore(call)]
    return {call.line for call in (*trainings, *scripts)}


def _stops_at_guard(shell: Shell) -> bool:
    """Return whether a branch that is sure to be taken exits without launching anything."""
    return shell.exiting is not None and _launches(shell).isdisjoint(c.line for c in shell.exiting)


def _past_guards(follow: Callable[[frozenset[str]], Shell]) -> Shell:
    """Follow a script with its defaults, except for those that keep it from starting its work.

    A script that stops at `[[ -z ${CONFIG:-} ]] && exit` is submitted with CONFIG set. `follow`
    takes the variables that count as set, and all its calls share one budget.
    """
    first = best = follow(frozenset())
    with suppress(Unreadable):
        while best.defaulted and (_stops_at_guard(best) or not _launches(best)):
            best = follow(best.given | best.defaulted)
        # Give back every default that no guard objects to, such as that of `${WORKERS:-8}`.
        for name in sorted(best.given):
            trial = follow(best.given - {name})
            ends = {(_stops_at_guard(each), each.skipped) for each in (best, trial)}
            if len(ends) == 1 and (_launches(trial) or not _launches(best)):
                best = trial
    return best if _launches(best) - _launches(first) else first


def read_script(source: str, cluster: Cluster, command_line: Options | None = None) -> Script:
    text = source.replace("\r\n", "\n")
    rows, outline, unread = text.split("\n"), Outline(numbered(text)), ""
    try:
        outline.scan()
        comment_lines = {comment.line for comment in outline.comments}
    except (Unreadable, RecursionError) as error:
        unread = _reason(error)
        document = next((line for line, row in enumerate(rows, 1) if "<<" in row), len(rows))
        comment_lines = set(range(document + 1))
    directives = read_directives(rows, comment_lines)
    request = read_request(directives, rows, cluster.node, command_line or Options())
    shell = Shell(request, cluster.release)
    try:
        if _OTHER_LANGUAGE.match(text):
            unread = "it is not a bash script"
        if not unread:
            statements, budget = parse(outline, whole_file=True), Budget()

            def follow(given: frozenset[str]) -> Shell:
                fresh = Shell(request, cluster.release)
                fresh.given, fresh.budget = given, budget
                fresh.state.set_options(shebang(text))
                fresh.follow(statements)
                return fresh

            shell = _past_guards(follow)
    except (Unreadable, RecursionError) as error:
        # Discard the partial result, which would mislead: a `wait` may be in the unread part.
        unread, shell = _reason(error), Shell(request, cluster.release)
    trainings = find_trainings(shell.calls, request)
    known = {id(training.call) for training in trainings}
    others = [
        call
        for call in shell.calls
        if id(call) not in known and not is_chore(call) and call.name != "wait"
    ]
    return Script(
        source,
        source.split("\n"),
        cluster,
        directives,
        request,
        outline,
        shell.calls,
        trainings,
        others,
        shell.traps,
        shell.replaced,
        shell.submitted,
        unread,
        shell.skipped,
    )


def _reason(error: Exception) -> str:
    return str(error) if isinstance(error, Unreadable) else "it is nested too deeply to follow"
