"""Notes about commands that will run, but probably not as the user meant."""

import re
from collections.abc import Iterator
from pathlib import PurePath

from hpcfit.core.notes import Note
from hpcfit.model.command import Command
from hpcfit.model.job import Job
from hpcfit.model.plan import Plan
from hpcfit.model.runs import PLACEHOLDERS, RUN_DIR
from hpcfit.model.words import spelling


def command_notes(plan: Plan) -> Iterator[Note]:
    job = plan.job
    if (command := plan.invocation.command) is None:
        return
    text = " ".join([*command.typed, *job.env.values()])
    passed = plan.known and plan.known.data_variable
    if plan.preload.mode != "off" and not passed and not re.search(r"\{data\}|HPCFIT_DATA", text):
        message = "The training finds the copy as {data} in its command, or in $HPCFIT_DATA."
        stem = PurePath(job.data.path or "").name.partition(".")[0]
        if stem and re.search(rf"[\s/=]{re.escape(stem)}\b", text):
            yield Note("data-not-passed", "warning", f"The command names the original. {message}")
        else:
            yield Note("data-not-passed", "info", message)
    # A Hydra sweep has its placeholders only in the words that are run.
    filled = [spelling(word) for word in command.words if job.runs]
    yield from _placeholders(job, " ".join([text, *filled]))
    yield from _not_shell(job, command)


def _placeholders(job: Job, text: str) -> Iterator[Note]:
    named = list(job.runs[0]) if isinstance(job.runs, tuple) else []
    used = re.findall(r"(?<!\$)\{(\w+)\}", text)
    if job.run_count > 1 and not ({"index", *named} & {*used} or "HPCFIT_INDEX" in text):
        message = "Every run has the same command. Pass {index}, or read $HPCFIT_INDEX."
        yield Note("identical-runs", "warning", message)
    elif unused := [name for name in named if name not in used]:
        yield Note("unused-placeholder", "warning", f"The command never uses {{{unused[0]}}}.")
    if not job.runs and "index" in used:
        yield Note("index-without-runs", "warning", "Without `runs`, {index} is always 0.")
    for name in (name for name in used if name not in (*PLACEHOLDERS, RUN_DIR, *named)):
        for meant in sorted({*PLACEHOLDERS} & {*name.lower().split("_"), f"{name}s"})[:1]:
            message = f"{{{name}}} stays as it is; the placeholder is {{{meant}}}."
            yield Note("unknown-placeholder", "warning", message)


def _not_shell(job: Job, command: Command) -> Iterator[Note]:
    unexpanded = list(job.env.values())
    if isinstance(job.command, str):
        unexpanded += command.typed[1:]
        if re.search(r"[^\\]\n\s*(python[\d.]*|\S+\.py)(\s|$)", job.command.strip()):
            message = (
                "The command is not shell: its further lines reach it as arguments. Put what "
                "runs first in `setup`."
            )
            yield Note("shell-in-command", "warning", message)
    else:
        for word in [word for word in command.typed if word.startswith(tuple("“„‘–—"))][:1]:
            message = f"The program gets {word} as it is: its {word[0]} is a typographic character."
            yield Note("typographic-character", "warning", message)
    for pattern in command.patterns[:1]:
        message = (
            f"{pattern} is not matched against files. If the program does that itself, put it in "
            "quotes; if not, give the command after `--`, where your shell expands it."
        )
        yield Note("glob-in-command", "warning", message)
    for name in [name for name, value in job.env.items() if "$(" in value or "`" in value][:1]:
        message = f"`env` is not shell, so the command in {name} stays text. Export it in `setup`."
        yield Note("shell-in-env", "warning", message)
    for word in [word for word in unexpanded if re.search(r"(^|=)~/", word)][:1]:
        yield Note("literal-tilde", "warning", f"The ~ in {word} is not expanded. Write $HOME.")
