"""Rules for directive values, and combinations of directives, that sbatch refuses."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

from hpcfit.check.bash.options import Option, Options
from hpcfit.check.edits import substitute
from hpcfit.check.rules.advice import limit_seconds
from hpcfit.check.rules.rule import Fault, Faults, rule
from hpcfit.check.sbatch.known_options import Release
from hpcfit.check.sbatch.reading import Script
from hpcfit.check.sbatch.request import GPU_OPTIONS, MEMORY_OPTIONS, gpu_count, share
from hpcfit.core.errors import InputError
from hpcfit.core.units import MIB, exact_size, parse_size, parse_time, slurm_time
from hpcfit.core.words import count


class Form(NamedTuple):
    """The values of an option that at least one release of sbatch accepts."""

    pattern: str
    example: str
    # This converts a common wrong spelling, such as 12h, to a valid one.
    convert: Callable[[str], str] | None = None


def _as_time(text: str) -> str:
    return slurm_time(parse_time(text))


def _as_size(text: str) -> str:
    return exact_size(-(-parse_size(text) // MIB) * MIB)


_RANGE = r"\d+(-\d+(:0*[1-9]\d*)?)?"
_GPUS = r"(?!gpu:)(\d+|(?![\d.-]+(,|$))[\w.+-]+([:=]\d+)?)"
_MAIL = "NONE|BEGIN|END|FAIL|REQUEUE|ALL|INVALID_DEPEND|STAGE_OUT|ARRAY_TASKS|TIME_LIMIT(_[589]0)?"
_SIGNAL = "HUP|INT|QUIT|ABRT|KILL|ALRM|TERM|USR[12]|URG|CONT|STOP|TSTP|TTIN|TTOU|XCPU|CHLD|PIPE"
_FORMS = {
    name: form
    for names, form in {
        "time time-min": Form(
            r"(?i)-\d+|infinite|unlimited|\d+-|(\d+-)?\d+(:\d+){0,2}",
            "minutes, 12:00:00 or 2-00:00:00",
            _as_time,
        ),
        "mem mem-per-cpu mem-per-gpu tmp": Form(
            r"(?i)\s*\+?\d+([KMGT]B?)?", "a whole number with K, M, G or T", _as_size
        ),
        "cpus-per-task cpus-per-gpu mincpus ntasks ntasks-per-node ntasks-per-core "
        "ntasks-per-gpu ntasks-per-socket threads-per-core": Form(
            r"\s*\+?0*[1-9]\d*", "a whole number from 1"
        ),
        "nodes": Form(r"\s*[+-]?\d+k?(-\d+(:\d+)?|(,\d+)+)?", "a number, or a range like 2-4"),
        "gpus gpus-per-node gpus-per-task gpus-per-socket": Form(
            rf"({_GPUS}(,{_GPUS})*)?", "a number, or a type and a number like h100:4"
        ),
        # Only GPU entries are checked, because each site names its other resources itself.
        "gres": Form(
            rf"((gpu([:=]{_GPUS})?|(?!(?i:gpus?\d*|\d+)([:=,]|$))[^,]+)(,|$))*",
            "gpu:4 or gpu:h100:4",
        ),
        "array": Form(rf"(\[?{_RANGE}(,{_RANGE})*,?\]?(%[\d,]*)?)?", "0-9, 1,3,5 or 0-99%4"),
        "signal": Form(
            rf"(?i)R?B?R?:?(0*[1-9]\d*|(SIG)?({_SIGNAL}))(@\d*)?", "USR1@120 or B:USR1@120"
        ),
        "mail-type": Form(rf"(?i)(.*,)?({_MAIL})(,.*)?", "BEGIN, END, FAIL, REQUEUE or ALL"),
        "open-mode": Form(r"(?i)[at].*", "append or truncate"),
        "exclusive": Form(r"(?i)|user|mcs|topo|exclusive|oversubscribe", "no value"),
        "hint": Form(r"(?i)((no)?multithread|(compute|memory)_bound|,)+", "nomultithread"),
        "dependency": Form(
            r"(?i)((singleton|(after[a-z]*:)?\d[\w:+*]*)([,?]|$))*", "afterok:JOBID"
        ),
    }.items()
    for name in names.split()
}


def _is_valid(option: Option, form: Form) -> bool:
    text = option.value.text
    if not option.value.known or re.search(r"[$`]", text) or len(text) > 200:
        return True  # The value is unknown, or another rule reports it.
    if option.name in ("array", "nodes"):
        ranges = re.findall(r"(\d+)-(\d+)", text, re.ASCII)
        if any(int(first) > int(last) > 0 for first, last in ranges):
            return False
    return bool(re.fullmatch(form.pattern, text, re.ASCII))


@rule("error", repairs=True)
def invalid_value(script: Script) -> Faults:
    """sbatch refuses the value of a time, a size, a count, GPUs, an array, a signal or the like.

    Bad:
        #SBATCH --time=12h --mem=1.5G
    Good:
        #SBATCH --time=12:00:00 --mem=1536M
    """
    for component in (*script.directives.components, script.directives.late):
        for option in component:
            form, text = _FORMS.get(option.name), option.value.text
            # Another rule reports a missing value.
            if (
                not form
                or _is_valid(option, form)
                or not (text or "=" in script.rows[option.line - 1])
            ):
                continue
            fault = Fault(
                option.line, f"sbatch refuses --{option.name}={text}", f"write {form.example}"
            )
            with suppress(InputError):
                if form.convert and (meant := form.convert(text)):
                    place = rf"(?<![\d.]){re.escape(text)}(?![\w.])"
                    edits = substitute(script, option.line, place, meant)
                    fault = fault._replace(fix=f"write --{option.name}={meant}", edits=edits)
            yield fault


@rule("error")
def conflicting_memory_options(script: Script) -> Faults:
    """Two of `--mem`, `--mem-per-cpu` and `--mem-per-gpu` are given. sbatch refuses the job.

    Bad:
        #SBATCH --mem=64G
        #SBATCH --mem-per-cpu=4G
    Good:
        #SBATCH --mem=64G
    """
    for component in script.directives.components:
        lines = {option.name: option.line for option in component if option.name in MEMORY_OPTIONS}
        if len(lines) > 1:
            names = " and ".join(f"--{name}" for name in lines)
            yield Fault(max(lines.values()), f"{names} exclude each other", "keep one of them")


class Conflict(NamedTuple):
    names: tuple[str, ...]
    message: str
    fix: str
    # These are the last release known to accept the options, and the first known to refuse them.
    between: tuple[Release, Release] = ((0, 0), (0, 0))


def _exclusions(options: Options) -> Iterator[Conflict]:
    def both(first: str, second: str) -> Conflict:
        message = f"--{first} and --{second} exclude each other"
        return Conflict((first, second), message, "keep one of them")

    conflicts = [
        both("cpus-per-task", "cpus-per-gpu"),
        both("gpus-per-task", "ntasks-per-gpu"),
        both("exclusive", "oversubscribe")._replace(between=((22, 5), (24, 11))),
    ]
    if gpu_count(options, "gres"):
        conflicts.append(both("gpus-per-node", "gres")._replace(between=((24, 11), (26, 5))))
    stated = {option.name for option in options.given if option.line}
    return (conflict for conflict in conflicts if stated.issuperset(conflict.names))


def _contradictions(options: Options) -> Iterator[Conflict]:
    nodes, tasks, per_node = map(options.number, ("nodes", "ntasks", "ntasks-per-node"))
    gpus, per_task = gpu_count(options, "gpus"), gpu_count(options, "gpus-per-task")
    each = gpu_count(options, "gpus-per-node")
    if tasks and nodes and per_node and tasks > nodes * per_node:
        message = f"{tasks} tasks do not fit {count(nodes, 'node')} × {count(per_node, 'task')}"
        yield Conflict(("ntasks",), message, "drop --ntasks")
    if gpus and not each and nodes and gpus < min(nodes, tasks or nodes):
        message = f"--gpus counts over the whole job, and {gpus} is too few for {nodes} nodes"
        yield Conflict(("gpus",), message, f"write --gpus-per-node={gpus}")
    for units, noun, part in ((nodes, "node", each), (tasks, "task", per_task)):
        if gpus and part and (gpus != units * part if units else gpus % part):
            message = f"--gpus={gpus} does not fit {count(part, 'GPU')} per {noun}"
            yield Conflict(
                ("gpus",), message + f" on {count(units or 0, noun)}" * bool(units), "drop --gpus"
            )
    if each and per_task and per_task * (share(tasks, nodes) or 1) > each:
        message = f"a node's tasks need more than its {count(each, 'GPU')}"
        yield Conflict(("gpus-per-task",), message, "drop --gpus-per-task")
    if 0 < limit_seconds(options, "time") < limit_seconds(options, "time-min"):
        yield Conflict(("time-min",), "--time-min is longer than --time", "drop --time-min")


def _omissions(options: Options) -> Iterator[Conflict]:
    newer = (22, 5), (24, 11)
    if options.get("gpus-per-task") and not options.get("ntasks", "nodes", "gpus"):
        lack = Conflict(
            ("gpus-per-task",), "--gpus-per-task needs a number of nodes", "add --nodes=1"
        )
        yield lack._replace(between=newer) if options.get("ntasks-per-node") else lack
    if not options.get(*GPU_OPTIONS):
        yield Conflict(("mem-per-gpu",), "--mem-per-gpu needs GPUs", "ask for GPUs, or drop it")
        yield Conflict(
            ("cpus-per-gpu",), "--cpus-per-gpu needs GPUs", "ask for GPUs, or drop it", newer
        )


@rule("error")
def conflicting_options(script: Script) -> Faults:
    """Directives exclude each other, or their numbers of nodes, tasks and GPUs do not add up.
    sbatch refuses the job. Only information where that depends on a release that is not known.

    Bad:
        #SBATCH --nodes=1 --ntasks=8 --ntasks-per-node=4
    Good:
        #SBATCH --nodes=1 --ntasks-per-node=4
    """
    options, release = script.request.options, script.cluster.release
    omissions = () if options.open else _omissions(options)
    for conflict in (*_exclusions(options), *_contradictions(options), *omissions):
        names, message, fix, (taken, refused) = conflict
        line = max((option.line for option in options.given if option.name in names), default=0)
        if line and (release or (0, 0)) >= refused:
            yield Fault(line, message, fix)
        elif line and (not release or release > taken):
            yield Fault(line, f"{message} in Slurm {refused[0]}.{refused[1]:02}", fix, "info")
