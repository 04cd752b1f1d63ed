"""Rules for directives, and for the Slurm variables that follow from them."""

import os
import re

from hpcfit.check.bash.text import UNSET, Text
from hpcfit.check.edits import Edits, rewrite, substitute
from hpcfit.check.rules.advice import is_harmless, more_cpus
from hpcfit.check.rules.rule import Fault, Faults, Level, rule
from hpcfit.check.sbatch.known_options import COSMETIC
from hpcfit.check.sbatch.reading import Script
from hpcfit.check.sbatch.slurm_env import MISSPELT, SET_BY, is_dropped, unset_name
from hpcfit.check.sbatch.trainings import is_chore

_PATTERNS = {
    "SLURM_JOB_ID": "%j",
    "SLURM_JOBID": "%j",
    "SLURM_JOB_NAME": "%x",
    "SLURM_ARRAY_JOB_ID": "%A",
    "SLURM_ARRAY_TASK_ID": "%a",
    "USER": "%u",
}
_INSTEAD = {"GPUS": "SLURM_GPUS_ON_NODE", "CPUS": "SLURM_CPUS_ON_NODE"}
_NEEDS_A_VALUE = re.compile(r"\w+_NUM_THREADS|WORLD_SIZE|(NODE_)?RANK|MASTER_\w+|PET_\w+")


@rule("error")
def directive_after_command(script: Script) -> Faults:
    """A `#SBATCH` line is below the first command. sbatch stops reading there, and says nothing.
    Only information if the job gets the same resources without it.

    Bad:
        set -e
        #SBATCH --time=12:00:00
    Good:
        #SBATCH --time=12:00:00
        set -e
    """
    late, first = script.directives.late, script.directives.first_command
    if not late:
        return
    names = list(dict.fromkeys(option.name for option in late))
    listed = ", ".join(f"--{name}" for name in names[:5])
    listed += f" and {len(names) - 5} more" if names[5:] else ""
    read = {option.name: option.value.text for option in script.directives.components[0]}
    harmless = (*COSMETIC, "mail-type", "output", "error", "open-mode")
    matters = any(o.name not in harmless and read.get(o.name) != o.value.text for o in late)
    lines = [line for line in script.directives.words if line > first]
    moved = "\n".join(script.rows[line - 1] for line in (*lines, first))
    edits: Edits = rewrite(script, first, moved)
    yield Fault(
        late[0].line,
        f"sbatch stops reading at the command on line {first}, so it ignores {listed}",
        f"move every #SBATCH line above line {first}",
        None if matters else "info",
        edits + tuple(edit for line in lines for edit in rewrite(script, line, None)),
        # Directives below the training, or that repeat one in the header, are likely leftovers.
        safe=read.keys().isdisjoint(names)
        and all(t.call.line > lines[-1] for t in script.trainings),
    )


@rule("error")
def variable_in_directive(script: Script) -> Faults:
    """A directive holds a shell variable, `$(…)` or `~`. No shell reads directives, so the text
    stays as it is; a log folder named `$SCRATCH` does not exist, and the job fails without a log.
    In the name of a log it is a warning, and in a job's name or mail address only information.

    Bad:
        #SBATCH --output=$SCRATCH/train-$SLURM_JOB_ID.out
    Good:
        #SBATCH --output=/scratch/%u/train-%j.out
    """
    for option in (option for component in script.directives.components for option in component):
        found = re.search(r"\$\{?(\w+)\}?|\$\([^)]*\)?|`.*`|^~(?=/)", option.value.text)
        if found and option.name not in ("comment", "wrap"):
            fix = f"write the value out, or give it when submitting: sbatch --{option.name}=…"
            edits: Edits = ()
            if option.name in ("output", "error") and found[1] in _PATTERNS:
                fix = f"write {_PATTERNS[found[1]]}, which Slurm fills in"
                # Of `${NAME:-default}`, only the start was found, and the rest would stay behind.
                if ("{" in found[0]) == ("}" in found[0]):
                    pattern = _PATTERNS[found[1]]
                    edits = substitute(script, option.line, re.escape(found[0]), pattern)
            message = f"sbatch does not expand {found[0]}: --{option.name} gets it literally"
            level: Level | None = "warning" if is_harmless(option, found[0]) else None
            yield Fault(
                option.line, message, fix, "info" if option.name in COSMETIC else level, edits
            )


def _is_submitted_here(script: Script) -> bool | None:
    """Return whether the current folder has the script's Python files, or None if unknown."""
    if any(call.name in ("cd", "pushd") for call in script.calls):
        return None
    words = (word for training in script.trainings for word in training.call.words)
    files = [w.text for w in words if w.known and re.fullmatch(r"[\w.][\w./-]*\.py", w.text)]
    base = script.request.options.text("chdir") or ""
    return any(os.path.isfile(os.path.join(base, file)) for file in files) if files else None


def _missing_folder_level(script: Script, folder: str) -> Level | None:
    """Return how much it means that a folder is missing here, or None if it means nothing."""
    here = _is_submitted_here(script)
    if script.cluster.local_options is not None:
        return "info" if here is False and not os.path.isabs(folder) else "error"
    # A script with a setup or other paths belongs to a machine or a project, which may not be this.
    needs_more = any(
        call.setups or any("/" in word.text for word in call.words) for call in script.programs
    ) or any(call.name in ("cd", "pushd") for call in script.calls)
    return None if os.path.isabs(folder) or (needs_more and not here) else "info"


@rule("error")
def log_folder_missing(script: Script) -> Faults:
    """The folder of `--output` or `--error` does not exist, seen from the current one. Before Slurm
    23.02 the job then fails without a log. Only information, unless that is the release here and
    this may be the folder of submission. Away from the cluster, absolute paths are not checked, and
    a script with a setup or other paths is checked only beside its Python files. The examples are
    for `--slurm-version 22.05`.

    Bad:
        #SBATCH --output=logs/%j.out
    Good:
        #SBATCH --output=%j.out
    """
    options, release = script.request.options, script.cluster.release
    if release and release >= (23, 2):
        return
    folders: dict[str, int] = {}
    for option in filter(None, map(options.get, ("output", "error"))):
        folder = os.path.dirname(os.path.join(options.text("chdir") or "", option.value.text))
        if "/" in option.value.text and option.value.known and not re.search(r"[$`~]", folder):
            folders.setdefault(os.path.normpath(folder), option.line)
    for folder, line in folders.items():
        level: Level | None = None
        if re.search(r"%\d*[jJA]", folder):
            level = "info" if script.cluster.local_options is None else "error"
            fix = "keep the job's id out of the folder: it cannot be made beforehand"
        elif "%" not in folder and not os.path.isdir(folder):
            level = _missing_folder_level(script, folder)
            fix = f"run `mkdir -p {folder}` before you submit; in the script it comes too late"
        if level:
            message = f"the folder {folder} does not exist, and Slurm makes it only from 23.02 on"
            yield Fault(line, message, fix, level)


def _unset(script: Script, value: Text) -> Faults:
    for marker in UNSET.finditer(value.text):
        name, line = unset_name(marker[0]), value.cut(marker.start(), marker.end()).line
        edits: Edits = ()
        if is_dropped(name, script.cluster.release):
            why, fix = "this release of Slurm no longer sets it", "write the number"
        elif name in SET_BY:
            option = SET_BY[name][0]
            instead = _INSTEAD.get(name[6:10]) if name != "SLURM_GPUS_ON_NODE" else None
            why = f"Slurm sets it only for a job with --{option}"
            fix = f"ask for --{option}, or use {f'${instead} or ' if instead else ''}a number"
            if option == "cpus-per-task":
                fix = more_cpus(script, 8)
            elif instead and option.startswith("gpus") and script.request.has_gpus:
                # Do not advise a second GPU option, because the two may conflict.
                fix = f"use ${instead}, or a number"
        elif name in MISSPELT:
            why, fix = "Slurm has no such variable", f"use ${MISSPELT[name]}"
            edits = substitute(script, line, rf"\b{name}\b", MISSPELT[name])
        else:
            why, fix = "Slurm sets it only inside a step", "expand it in the task: srun bash -c '…'"
        if line:
            yield Fault(line, f"${name} is empty here: {why}", fix, edits=edits)


@rule("error")
def unset_slurm_variable(script: Script) -> Faults:
    """A program is given a Slurm variable that these directives do not set, so it gets an empty
    argument. Most such variables only repeat an option: `--gres` sets no `SLURM_GPUS_PER_NODE`.

    Bad:
        #SBATCH --gres=gpu:4 --cpus-per-task=32
        torchrun --nproc-per-node=$SLURM_GPUS_PER_NODE train.py
    Good:
        #SBATCH --gres=gpu:4 --cpus-per-task=32
        torchrun --nproc-per-node=$SLURM_GPUS_ON_NODE train.py
    """
    trainings = {id(training.call) for training in script.trainings}
    for call in script.calls:
        matters = id(call) in trainings or (call.is_script and not is_chore(call))
        values = list(call.words) if matters else []
        if step := call.context.step:
            values += [option.value for option in step.options.given]
            values += filter(None, [step.env.get("SRUN_CPUS_PER_TASK")])
        if matters:
            values += [text for name, text in call.env.items() if _NEEDS_A_VALUE.fullmatch(name)]
        for value in values:
            yield from _unset(script, value)
