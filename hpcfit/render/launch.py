"""The words on the `srun` line: container, launcher and the user's command."""

import re

from hpcfit.core.errors import InputError
from hpcfit.model.command import Command
from hpcfit.model.launchers import Starter
from hpcfit.model.plan import Plan
from hpcfit.model.words import Variable, Word, as_path, joined, split, variables_in
from hpcfit.records import variables
from hpcfit.render import container
from hpcfit.render.library import ENTER_CONTAINER
from hpcfit.render.quoting import quote, shell_path, shell_word, wrapped

# This leaves room for an indent of four, and for the backslash that ends each line.
_WIDTH = 114
# In the batch shell, these variables are unset or have other values than in a task.
_DIFFERS_BY_TASK = re.compile(
    r"SLURM(?!_(JOB|ARRAY|SUBMIT|RESTART|CLUSTER))\w*|(LOCAL_|NODE_)?RANK|(LOCAL_)?WORLD_SIZE"
    r"|\w+_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL|HOSTNAME|TMPDIR|PMIX?_\w+|_?HPCFIT_DATA\w*"
)
_LIBRARY, _OWN_PYTHON = f"${variables.LIBRARY}", f'"${variables.PYTHON}"'


class LaunchLine:
    """The command that srun starts, as lines of shell words.

    A variable that only a task knows appears in `lines` as a placeholder, such as {data}. The task
    fills it in by running `substitutions` on its arguments.
    """

    def __init__(self, plan: Plan) -> None:
        if plan.invocation.command is None:
            fix = "add `-- train.py ARGUMENTS`, or `command:` to the job file"
            raise InputError("the job has no command", fix)
        self._plan, self._placeholders = plan, dict[Variable, str]()
        scratch = variables_in(as_path(plan.node.site.scratch or ""))
        self._per_task = {*plan.invocation.data_variables, *(each.name for each in scratch)}
        groups = [*self._slot_runner(), *self._container(), *self._program(plan.invocation.command)]
        if resume := self._words(*plan.invocation.resume_args):
            # Packed runs need no requeue test, as the slot runner knows which of them have begun.
            groups.append(resume if plan.packing else [_if_requeued(each) for each in resume])
        self.lines = [line for group in groups for line in wrapped(group, _WIDTH)]
        self.task_variables: Word = tuple(self._placeholders)
        self.substitutions = [
            f'set -- "${{@//{quote(placeholder)}/{shell_word((variable,))}}}"'
            for variable, placeholder in self._placeholders.items()
        ]

    def _words(self, *words: Word) -> list[str]:
        return [shell_word(joined(map(self._early, word))) for word in words]

    def _early(self, piece: str | Variable) -> str | Variable:
        if isinstance(piece, str):
            return piece
        names = {each.name for each in variables_in((piece,))}
        if not (names & self._per_task or any(map(_DIFFERS_BY_TASK.fullmatch, names))):
            return piece
        if piece not in self._placeholders:
            name = "data" if piece == Variable(variables.DATA) else f"task:{piece.name}"
            name += f":{len(self._placeholders)}" if piece.operator else ""
            self._placeholders[piece] = f"{{{name}}}"
        return self._placeholders[piece]

    def _slot_runner(self) -> list[list[str]]:
        return [[_OWN_PYTHON, "-E", f'"{_LIBRARY}"', "slots"]] if self._plan.packing else []

    def _container(self) -> list[list[str]]:
        runtime = container.container_runtime(self._plan)
        if runtime is None:
            return []
        # Set the variables again inside the container, since the image's own would override them.
        plain, extend = container.own_variables(self._plan)
        inside = ["env", '"${hpcfit_limits[@]}"', *self._words(*plain), *extend]
        inside.append(_with_runtime(f'sh "{_LIBRARY}/{ENTER_CONTAINER}"'))
        return [inside] if runtime.in_srun else [self._container_program(runtime.name), inside]

    def _container_program(self, program: str) -> list[str]:
        plan = self._plan
        gpu = [{"nvidia": "--nv", "amd": "--rocm"}[plan.node.vendor]] if plan.gpus_per_node else []
        binds = ['"${PWD//,/\\\\,}"', '"${hpcfit_output//,/\\\\,}"']
        # --contain hides the node's folder in /dev/shm, so bind /dev. Without --contain, that bind
        # would disable all devices.
        binds += ["/dev"] if {("--contain",), ("-c",)} & set(container.options(plan)) else []
        binds += self._words((Variable(variables.DATA_BIND),)) if plan.job.data.path else []
        binds += map(self._path, container.binds(plan))
        options = ['--pwd "$PWD"', *self._words(*container.options(plan))]
        image = self._path(str(plan.job.container))
        action = "run" if plan.job.container_entrypoint else "exec"
        return [program, action, *gpu, *(f"--bind {each}" for each in binds), *options, image]

    def _path(self, text: str) -> str:
        path = as_path(text)
        return self._words(path)[0] if isinstance(path[0], Variable) else shell_path(text)

    def _program(self, command: Command) -> list[list[str]]:
        python, words = self._words(*self._plan.invocation.python), self._words(*command.words)
        starter = self._plan.traits.starter
        if starter and command.kind in ("script", "module"):
            last = starter.before_module if command.kind == "module" else starter.before_script
            return [self._starter(starter, python, last), words]
        groups = [self._starter(starter, python, starter.before_executable)] if starter else []
        if command.kind in ("executable", "python"):
            groups += self._through_python(command, python)
        prefix = {"executable": [], "module": [*python, "-m"]}.get(command.kind, python)
        return [*groups, prefix + words]

    def _starter(self, starter: Starter, python: list[str], last: str) -> list[str]:
        plan = self._plan
        options = starter.on_several_nodes if plan.nodes > 1 else starter.on_one_node
        options = options.format(processes=plan.processes_per_node, nodes=plan.nodes)
        return [*python, "-m", starter.module, *self._words(*split(f"{options} {last}").words)]

    def _through_python(self, command: Command, python: list[str]) -> list[list[str]]:
        """Return a prefix that execs the command from Python, whose start-up pins the rank."""
        job = self._plan.job
        if job.python and command.kind == "executable":
            # The job's Python command may be what finds the program, as with `uv run python`.
            return [[*python, "-c", "'import os, sys; os.execvp(sys.argv[1], sys.argv[1:])'"]]
        if self._plan.packing:
            return []
        own = " ".join(python) if job.container else _OWN_PYTHON
        return [[_with_runtime(f'{own} "{_LIBRARY}" passthrough')]]


def _if_requeued(word: str) -> str:
    return f"${{SLURM_RESTART_COUNT:+{word}}}"


def _with_runtime(words: str) -> str:
    return f"${{{variables.LIBRARY}:+{words}}}"
