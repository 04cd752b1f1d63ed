"""The job's command, interpreter and variables, with the plan's numbers filled in."""

import re
from collections.abc import Mapping
from graphlib import CycleError, TopologicalSorter

from hpcfit.core.errors import InputError
from hpcfit.model.command import Command, parse_command
from hpcfit.model.job import Job
from hpcfit.model.launchers import LAUNCHERS
from hpcfit.model.multirun import Multirun, find_multirun
from hpcfit.model.node import Node
from hpcfit.model.plan import Invocation
from hpcfit.model.words import Variable, Word, joined, spelling, split, variables_in, with_variables
from hpcfit.records import variables

# Hydra's ${data} is no placeholder.
_PLACEHOLDER = re.compile(r"(?<!\$)(\{\w+\})")


def _multirun(job: Job) -> Multirun | None:
    left_to_hydra = job.launcher and LAUNCHERS[job.launcher].program_starts_ranks
    return None if left_to_hydra or not job.command else find_multirun(parse_command(job.command))


def with_multirun(job: Job) -> Job:
    """Give a job the runs of the Hydra sweep in its command."""
    try:
        if (multirun := _multirun(job)) is None:
            return job
        if job.runs and not _has_runs_of(job, multirun):
            fix = "leave `runs` out, and sweep over that value in the command too"
            raise InputError("the job has both `runs` and a sweep of Hydra's", fix, key="command")
    except InputError as error:
        error.where = job.origin("command")
        raise
    return job.replace(runs=multirun.runs)


def _has_runs_of(job: Job, multirun: Multirun) -> bool:
    return isinstance(job.runs, tuple) and job.runs[0].keys() == multirun.runs[0].keys()


def _passes_workers(job: Job) -> bool:
    typed = " ".join(
        [*(parse_command(job.command).typed if job.command else ()), *job.env.values()]
    )
    return "{workers}" in typed or variables.WORKERS in typed


def shows_no_workers(job: Job) -> bool:
    """Return whether the job has a command, and says nothing of loading in workers."""
    sets_workers = job.workers is not None or job.override_workers or "workers" in job.boost
    is_split = sets_workers or job.threads_per_worker or _passes_workers(job)
    return job.command is not None and not is_split


def invocation(node: Node, job: Job, workers: int, threads: int) -> Invocation:
    index = "{index}" if job.runs else "0"
    values: dict[str, str | Variable] = {
        "{workers}": str(workers),
        "{threads}": str(threads),
        "{data}": Variable(variables.DATA),
        "{index}": index,
        "{run_dir}": "{run_dir}" if job.runs else Variable(variables.RUN_DIR),
    }
    env = _ordered(
        {
            name: _filled(_parsed(name, text), values)
            for name, text in (node.site.env | job.env).items()
        }
    )
    command = None if job.command is None else parse_command(job.command)
    if command and (multirun := _multirun(job)) and _has_runs_of(job, multirun):
        command = command._replace(words=multirun.words)
    if command:
        first, *rest = (_filled(word, values) for word in command.words)
        first = _with_home(first) if command.kind in ("script", "executable") else first
        command = command._replace(words=(first, *rest))
    resume = _resume_args(job, command, values)
    if job.data.path is None:
        _refuse_data("resume_args", *resume)
        _refuse_data("command", *(command.words if command else ()))
        _refuse_data("env", *(env[name] for name in job.env))
    with_braces = {name for name, word in env.items() if job.runs and "{" in spelling(word)}
    words = (*(command.words if command else ()), *resume, *env.values())
    return Invocation(
        command,
        _python(job, command),
        env,
        _building_on({variables.DATA}, env),
        _building_on(with_braces, env),
        passes_workers=_passes_workers(job),
        resume_args=resume,
        uses_run_dir=variables.RUN_DIR in {each.name for each in variables_in(*words)},
    )


def _resume_args(
    job: Job, command: Command | None, values: Mapping[str, str | Variable]
) -> tuple[Word, ...]:
    if job.resume_args is None or command is None or not (job.runs or job.requeue):
        return ()
    words = tuple(_filled(word, values) for word in split(job.resume_args).words)
    return () if len(words) == 1 and words[0] in command.words else words


def _parsed(name: str, text: str) -> Word:
    try:
        return with_variables(text)
    except InputError as error:
        error.key = f"env.{name}"
        raise


def _filled(word: Word, values: Mapping[str, str | Variable]) -> Word:
    if len(word) == 1 and isinstance(word[0], str) and "{" not in word[0]:
        return word
    pieces: list[str | Variable] = []
    for piece in word:
        if isinstance(piece, str):
            pieces += [values.get(part, part) for part in _PLACEHOLDER.split(piece)]
        elif piece.name == variables.INDEX:
            pieces.append(values["{index}"])
        elif piece.name == variables.RUN_DIR:
            pieces.append(values["{run_dir}"])
        else:
            pieces.append(piece._replace(default=_filled(piece.default, values)))
    return joined(pieces)


def _refuse_data(key: str, *words: Word) -> None:
    if Variable(variables.DATA) in variables_in(*words):
        raise InputError("it uses {data}, and the job has none", "add --data PATH", key=key)


def _names_in(word: Word) -> set[str]:
    return {variable.name for variable in variables_in(word)}


def _ordered(env: dict[str, Word]) -> dict[str, Word]:
    """Order the variables as in the file, but put each one after the variables it refers to.

    The exception is a later variable that extends its own inherited value, as `PATH: /x:$PATH`
    does. That one stays behind the variables that refer to it.
    """
    position = {name: at for at, name in enumerate(env)}
    extends = {name for name, word in env.items() if name in _names_in(word)}
    needs: dict[str, set[str]] = {name: set() for name in env}
    for name, word in env.items():
        for other in _names_in(word) & env.keys() - {name}:
            if other in extends and position[other] > position[name]:
                needs[other].add(name)
            else:
                needs[name].add(other)
    if all(position[other] < position[name] for name in env for other in needs[name]):
        return env
    try:
        order = TopologicalSorter({name: sorted(needs[name]) for name in env}).static_order()
        return {name: env[name] for name in order}
    except CycleError:
        return env  # As in a shell, the first variable of a cycle sees the inherited value.


def _building_on(sources: set[str], env: dict[str, Word]) -> tuple[str, ...]:
    found = set(sources)
    for name, word in env.items():
        if found & _names_in(word):
            found.add(name)
    return tuple(name for name in env if name in found)


def _with_home(word: Word) -> Word:
    if word and isinstance(word[0], str) and word[0].startswith("~/"):
        return (Variable("HOME"), word[0][1:], *word[1:])
    return word


def _python(job: Job, command: Command | None) -> tuple[Word, ...]:
    named = command.interpreter if command else None
    if named and not (job.python and named == ("python3",)):
        return (_with_home(named),)
    return tuple(map(_with_home, split(job.python or "python").words))
