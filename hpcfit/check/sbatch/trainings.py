"""The calls that run Python or a launcher, with their ranks, workers and CPUs."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from hpcfit.check.bash.options import Option, read_options
from hpcfit.check.bash.text import EMPTY, TASK_RANK, Text, at
from hpcfit.check.sbatch.calls import CHORES, Call, program_name
from hpcfit.check.sbatch.launchers import PYTHON, PYTHON_OPTIONS, LauncherCall, read_launcher
from hpcfit.check.sbatch.request import GPU_OPTIONS, Request, SrunStep, gpus_per_node, share, times

_TRAINERS = re.compile(r".*\.py|(?!.*\.(ba)?sh$).*train.*|yolo|llamafactory-cli|litgpt|composer")
_TOOLS = re.compile(
    r"pip|venv|ensurepip|http\.server|tensorboard.*|jupyter.*|wandb|torch\.utils\.collect_env"
)
_WORKERS = re.compile(
    r"(?:(?:num|n|nb|data|dataloader|loader|loading|dl|dataset)_?"
    r"|(?:train|val|valid|validation|eval|test)_?)*workers?(?:_per_gpu)?"
)
_RENDEZVOUS = ("MASTER_ADDR", "MASTER_PORT", "WORLD_SIZE", "LOCAL_RANK")
_PURPOSE = re.compile(r"train|^fit\b|fine.?tun", re.IGNORECASE)
_DISTRIBUTED = re.compile(
    r"nccl|(?<![a-z])(?<!no.)(?:ddp|fsdp|deepspeed|distributed)(?![= ](?:false|0))"
    r"|dist.url|world.size|launcher.slurm"
    r"|(?:num.nodes|devices)[= ](?:[2-9]|1[0-9])"
)


class TrainingCall(NamedTuple):
    call: Call
    launcher: LauncherCall | None
    # These are the program's own options. `--a-b 1`, `x.a_b=1` and `X.A_B 1` are all named a_b.
    settings: tuple[Option, ...]
    workers: Option | None  # This option sets the loader workers per rank.
    copies: int  # This counts the program's simultaneous background copies, including this one.
    # This is the number of processes that one copy, or one task, starts on a node.
    processes: int | None
    ranks: int  # This is a lower bound on the number of ranks that share `cpus`.
    cpus: int | None

    @property
    def step(self) -> SrunStep | None:
        return self.call.context.step

    @property
    def in_batch_shell(self) -> bool:
        return not self.step and not self.call.context.elsewhere

    def setting(self, *names: str) -> Option | None:
        return next((option for option in self.settings[::-1] if option.name in names), None)

    def variable(self, name: str) -> Option | None:
        value = self.call.env.get(name)
        return Option(name, value, value.line) if value and value.text else None

    @property
    def nnunet_gpus(self) -> Option | None:
        """nnU-Net's `-num_gpus`, which is 1 unless it is given."""
        call = self.call
        if call.name != "nnUNetv2_train":
            return None
        default = Option("num_gpus", at(call.line, 1), call.line)
        is_open = any(word.anything for word in call.words[4:])
        return self.setting("num_gpus") or (None if is_open else default)

    @property
    def says_distributed(self) -> bool:
        text = " ".join(word.text for word in self.call.words).lower()
        return bool(_DISTRIBUTED.search(text))

    @property
    def distributed(self) -> bool:
        """Whether its processes are evidently the ranks of one training."""
        rendezvous = any(map(self.variable, _RENDEZVOUS))
        alike = not any(TASK_RANK in word.text for word in self.call.words)
        tuned = alike and any(name.startswith("NCCL_") for name in self.call.env)
        return bool(self.launcher) or self.says_distributed or rendezvous or tuned

    @property
    def says_training(self) -> bool:
        """Whether this looks like the job's main training, and not a preparation or a summary."""
        named = any(_PURPOSE.search(program_name(word)) for word in self.call.words[:4])
        return bool(self.launcher or self.says_distributed or named)


def is_chore(call: Call) -> bool:
    if call.is_hpcfit_env:
        return True
    if PYTHON.fullmatch(call.name):
        options = read_options(call.words[1:], PYTHON_OPTIONS)
        if options.get("c") or not (options.rest or options.open):
            return True
        return bool(options.get("m") and options.rest and _TOOLS.fullmatch(options.rest[0].text))
    return call.name in CHORES


def _trains(call: Call) -> bool:
    # The program is unknown: it may be an interpreter in a variable, or some wrapper.
    if call.words[0].anything:
        return False
    if not call.words[0].known and len(call.words) > 1 and call.words[1].text.endswith(".py"):
        return True
    return bool(PYTHON.fullmatch(call.name) or _TRAINERS.fullmatch(call.name[-100:]))


def _settings(words: Sequence[Text]) -> Iterator[Option]:
    for word, following in zip(words, [*words[1:], EMPTY], strict=True):
        key, equals, _ = word.text.partition("=")
        if equals or key.startswith(("--", "-num_gpus")) or ("." in key and key.isupper()):
            name = key.lstrip("-+").rpartition(".")[2].lower().replace("-", "_")
            yield Option(name, word.cut(len(key) + 1) if equals else following, word.line)
        # torchvision's and timm's scripts take the number of workers as -j.
        elif re.fullmatch(r"-j[0-9]*", key):
            yield Option("workers", word.cut(2) if key[2:] else following, word.line)


def _workers(call: Call, settings: tuple[Option, ...]) -> Option | None:
    if call.name.startswith("nnUNet") and (value := call.env.get("nnUNet_n_proc_DA")):
        return Option("nnUNet_n_proc_DA", value, value.line)
    # Take the last value of each option. If there are several loaders, take the largest.
    given = {option.name: option for option in settings if _WORKERS.fullmatch(option.name[:40])}
    return max(given.values(), key=lambda option: option.value.number or 0, default=None)


def _copies(calls: list[Call]) -> list[int]:
    """Return, for each call, how many copies of its program run in the background at once."""
    running: dict[str, set[int]] = {}
    groups = []
    for call in calls:
        group: set[int] = set()
        if call.context.background:
            words = (word.text for word in call.words)
            program = next((text for text in words if text.endswith(".py")), call.name)
            group = running.setdefault(program, group)
            group.add(call.context.background)
        elif call.name in ("wait", "kill", "jobs"):
            running.clear()
        groups.append(group)
    return [max(1, len(group)) for group in groups]


def _share_of_node(step: SrunStep | None, request: Request) -> tuple[int | None, int | None]:
    """Return how many tasks run side by side on a node, and how many CPUs they share."""
    if not step:
        return 1, request.usable_cpus
    tasks = step.tasks_per_node
    if step.options.open or step.options.get("cpus-per-gpu"):
        return tasks, None
    if option := step.options.get("cpus-per-task"):
        return tasks or 1, times(tasks or 1, option.value.number)
    if tasks is None and step.tasks:
        return 1, share(request.usable_cpus, step.tasks)
    return tasks or 1, request.usable_cpus


def gpus_in_reach(call: Call, request: Request) -> int | None:
    step = call.context.step
    chosen = any(name.endswith("_VISIBLE_DEVICES") for name in call.env)
    if chosen or call.context.elsewhere:
        return None
    if step and (step.options.open or step.options.get(*GPU_OPTIONS)):
        whole = step.tasks_per_node == 1 and not step.options.get("gpus")
        same = gpus_per_node(step.options, step.nodes, step.tasks) == request.gpus
        return request.gpus if whole and same else None
    return request.gpus


def find_trainings(calls: list[Call], request: Request) -> list[TrainingCall]:
    trainings = []
    for call, copies in zip(calls, _copies(calls), strict=True):
        launcher = read_launcher(call)
        if not launcher and (is_chore(call) or not _trains(call)):
            continue
        step, settings = call.context.step, tuple(_settings(call.words))
        processes: int | None = 1
        if launcher:
            processes = launcher.processes(gpus_in_reach(call, request), step.nodes if step else 1)
        elif not step and request.tasks == 1:  # Lightning then starts a rank for each device.
            devices = next((o.value.number for o in settings[::-1] if o.name == "devices"), None)
            processes = devices if devices == request.gpus else 1
        tasks, cpus = _share_of_node(step, request)
        # Either another rule reports the extra launchers, or the tasks take turns.
        if launcher and tasks != 1:
            cpus = None
        ranks = (processes or 1) * (1 if call.tested_rank else tasks or 1) * (1 if step else copies)
        trainings.append(
            TrainingCall(
                call,
                launcher,
                settings,
                _workers(call, settings),
                copies,
                processes,
                ranks,
                None if call.context.elsewhere else cpus,
            )
        )
    return trainings
