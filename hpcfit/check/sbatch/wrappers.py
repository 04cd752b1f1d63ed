"""Programs that start other programs: srun, env, containers and environment managers."""

import re
from collections.abc import Sequence

from hpcfit.check.bash.options import Grammar, Options, grammar, read_options
from hpcfit.check.bash.state import State
from hpcfit.check.bash.text import SOMETHING, UNKNOWN, Text, at, join
from hpcfit.check.sbatch.calls import Container, Context, program_name
from hpcfit.check.sbatch.known_options import SRUN
from hpcfit.check.sbatch.request import Request, read_step
from hpcfit.check.sbatch.slurm_env import task_variables

_CONDA = grammar("n/name p/prefix cwd r/root-prefix")
_UV = grammar(
    "with with-requirements with-editable p/python project directory extra group package env-file "
    "index index-url extra-index-url cache-dir no-group only-group config-file",
    "m/module",
)
_MPI = ("mpirun", "mpiexec", "mpiexec.hydra", "ibrun", "pdsh", "clush", "horovodrun")
# Maps each wrapper to its options and to the number of operands before the wrapped program.
_PLAIN: dict[str, tuple[Grammar, int]] = {
    "nohup": (grammar(""), 0),
    "setsid": (grammar(""), 0),
    "unbuffer": (grammar(""), 0),
    "time": (grammar("f/format o/output"), 0),
    "nice": (grammar("n/adjustment"), 0),
    "ionice": (grammar("c/class n/classdata"), 0),
    "stdbuf": (grammar("i/input o/output e/error"), 0),
    "timeout": (grammar("s/signal k/kill-after"), 1),
    "taskset": (grammar(""), 1),
    "numactl": (grammar("N/cpunodebind m/membind C/physcpubind i/interleave p/preferred"), 0),
    "xvfb-run": (grammar("s/server-args n/server-num"), 0),
    "shifter": (grammar("image module V/volume e/env"), 0),
    "conda run": (_CONDA, 0),
    "mamba run": (_CONDA, 0),
    "micromamba run": (_CONDA, 0),
    "uv run": (_UV, 0),
    "pixi run": (grammar("e/environment m/manifest-path"), 0),
    "poetry run": (grammar(""), 0),
    "pipenv run": (grammar(""), 0),
    "pdm run": (grammar(""), 0),
    "hatch run": (grammar(""), 0),
    "nsys profile": (grammar("o/output t/trace s/sample f/force-overwrite c/capture-range"), 0),
}
_CONTAINER = grammar(
    "B/bind H/home W/workdir o/overlay S/scratch env env-file pwd cwd mount no-mount network "
    "network-args app hostname dns security fusemount add-caps drop-caps",
    "nv nvccli rocm e/cleanenv C/containall c/contain compat net",
)
_PROGRAM = re.compile(r"python[0-9.]*|(ba)?sh|torchrun|accelerate|deepspeed|env|uv|.*\.(sh|py)")
SSH = grammar("B b c D E e F I i J L l m O o p Q R S W w")
_CONTAINERS = ("apptainer", "singularity")

Unwrapped = tuple[Sequence[Text], Context]


def assign_all(state: State, listed: Text) -> None:
    """Export the assignments in `ALL,A=1,B=2`."""
    for entry in listed.text.split(","):
        name, equals, value = entry.partition("=")
        if equals:
            state.put(name, at(listed.line, value), export=True)
        elif name:
            state.sourced |= UNKNOWN in name


def _srun(words: Sequence[Text], state: State, context: Context, request: Request) -> Unwrapped:
    options = read_options(words[1:], SRUN)
    step = read_step(words[0].line, options, state, request)
    if exports := options.get("export"):
        assign_all(state, exports.value)
    for name, value in task_variables(step).items():
        state.put(name, value, export=True)
    state.sourced |= options.open or options.get("environment", "task-prolog") is not None
    return options.rest or [at(step.line, UNKNOWN)], context._replace(step=step)


def _env(words: Sequence[Text], state: State) -> Sequence[Text]:
    options = read_options(words[1:], grammar("u/unset C/chdir", "i/ignore-environment"))
    if options.get("ignore-environment"):
        state.exported.clear()
    for option in options.given:
        if option.name == "unset":
            state.put(option.value.text)
    state.sourced |= options.open
    rest = list(options.rest[::-1])
    while rest and "=" in rest[-1].text:
        name = rest[-1].text.partition("=")[0]
        state.put(name, rest.pop().cut(len(name) + 1), export=True)
    return rest[::-1]


def _container_has_gpus(options: Options, state: State) -> bool | None:
    switches = ("nv", "nvccli", "rocm")
    names = (f"{tool}_{switch}".upper() for tool in _CONTAINERS for switch in switches)
    if options.get(*switches) or state.exported.intersection(names):
        return True
    return None if options.open or state.sourced else False


def _container(words: Sequence[Text], state: State, context: Context) -> Unwrapped | None:
    action = read_options(words[1:], grammar("c/config")).rest
    if not action or action[0].text not in ("exec", "run"):
        return None
    options = read_options(action[1:], _CONTAINER)
    rest = options.rest
    # Drop the image, unless a program comes first: then the unknown word before it was the image.
    if rest and not (options.open and _PROGRAM.fullmatch(program_name(rest[0]))):
        options = options._replace(open=options.open or rest[0].text.startswith("instance:"))
        rest = rest[1:]
    else:
        before = action[1 : len(action) - len(rest)]
        options = options._replace(open=read_options(before[:-1], _CONTAINER).open)
    has_gpus = _container_has_gpus(options, state)
    inherited = state.environment()
    if options.get("cleanenv", "containall", "compat"):
        state.exported.clear()
    for name, value in inherited.items():
        if name.startswith(("APPTAINERENV_", "SINGULARITYENV_")):
            state.put(name.partition("_")[2], value, export=True)
    for option in options.given:
        if option.name == "env":
            assign_all(state, option.value)
    state.sourced |= options.open or options.get("env-file") is not None
    container = Container(words[0].line, program_name(words[0]), has_gpus)
    if not rest or rest[0].text.startswith("-"):
        rest = (at(container.line, SOMETHING), *rest)
    return rest, context._replace(container=container)


def _ssh(words: Sequence[Text], context: Context, stdin: Text | None) -> Unwrapped | None:
    """Return the remote shell, or None if ssh is given no command, as words or as its input."""
    options = read_options(words[1:], SSH)
    values = [option.value for option in options.given]
    unknown = [word for word in words[1 : len(words) - len(options.rest)] if word.anything]
    operands = len(options.rest) + len(unknown) - sum(value.anything for value in values)
    shell, there = at(words[0].line, "bash"), context._replace(elsewhere=True)
    if operands <= 1:
        return ([shell], there) if stdin else None
    # If a program comes first, then the unknown word before it was the host.
    has_host = options.rest and not (unknown and _PROGRAM.fullmatch(program_name(options.rest[0])))
    remote = options.rest[1:] if has_host else options.rest
    return [shell, at(shell.line, "-c"), join(remote or [at(shell.line, UNKNOWN)], " ")], there


def unwrap(
    words: Sequence[Text], state: State, context: Context, request: Request, stdin: Text | None
) -> Unwrapped | None:
    """Return the command that a wrapper starts and its context, or None if there is no wrapper.

    The variables that the wrapper sets are stored in `state`.
    """
    name = program_name(words[0])
    if name == "srun":
        return _srun(words, state, context, request)
    if name in _CONTAINERS:
        return _container(words, state, context)
    if name in _MPI:
        return [at(words[0].line, UNKNOWN), *words], context._replace(elsewhere=True)
    if name == "ssh":
        return _ssh(words, context, stdin)
    if name == "env":
        rest = _env(words, state)
        return (rest, context) if rest else None
    key = name if name in _PLAIN or len(words) < 2 else f"{name} {words[1].text}"
    if key not in _PLAIN:
        return None
    rules, operands = _PLAIN[key]
    options = read_options(words[len(key.split()) :], rules)
    rest = options.rest[operands * (not options.open) :]
    if options.open and not operands:
        rest = (at(words[0].line, UNKNOWN), *rest)
    if rules is _UV and options.get("module"):
        rest = (at(words[0].line, "python"), at(words[0].line, "-m"), *rest)
    state.sourced |= options.get("env-file") is not None
    return (rest, context) if rest else None
