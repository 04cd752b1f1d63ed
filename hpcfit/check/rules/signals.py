"""Rules that check whether the warning signal before the time limit can arrive."""

import re
from collections.abc import Collection
from typing import NamedTuple

from hpcfit.check.rules.advice import limit_seconds, srun_in_front
from hpcfit.check.rules.rule import Fault, Faults, rule
from hpcfit.check.sbatch.reading import Script
from hpcfit.core.units import format_time

_NAMES = {"1": "HUP", "2": "INT", "3": "QUIT", "10": "USR1", "12": "USR2", "15": "TERM"}
_IN_THE_BACKGROUND = "start the training with & and `wait` for it in a loop"


class TimeSignal(NamedTuple):
    line: int
    name: str
    to_batch_shell: bool
    seconds: int


def _signal(script: Script) -> TimeSignal | None:
    option = script.request.options.get("signal")
    text = option.value.text.upper() if option else ""
    found = re.fullmatch(r"(?:([BR]+):)?(?:SIG)?(\w+)(?:@([0-9]{1,9}))?", text)
    if not option or not found or not script.trainings:
        return None
    name = _NAMES.get(found[2], found[2])
    return TimeSignal(option.line, name, "B" in (found[1] or ""), int(found[3] or 60))


def _in_batch_shell(script: Script, signal: TimeSignal, traps: Collection[str]) -> Faults:
    line, name = signal.line, signal.name
    if script.replaced or any(training.call.env_open for training in script.trainings):
        return
    # Other traps may handle it too: a fatal signal runs the EXIT trap at once, and a trap whose
    # signal name is unknown may be for this one.
    if name not in traps and all(key.isalnum() and key != "EXIT" for key in traps):
        message = f"with B:, only the batch shell gets {name}, and it has no trap for it"
        yield Fault(line, message, f"trap {name}, and {_IN_THE_BACKGROUND}")
    elif name in traps and not any(call.context.background for call in script.programs):
        message = (
            f"bash runs the trap for {name} only after the training in the foreground has ended"
        )
        # With several short programs, bash does run the trap between two of them.
        several = len(script.trainings) > 1 or script.trainings[0].call.context.repeated
        yield Fault(line, message, _IN_THE_BACKGROUND, "info" if several else None)


@rule("error")
def signal_not_delivered(script: Script) -> Faults:
    """`--signal` asks for a warning that cannot arrive in time. Without `B:` it goes only to srun's
    steps. With `B:` it goes only to the batch shell, which needs a trap, and runs that only between
    commands. The job then dies at its time limit, with no checkpoint and no requeue.

    Bad:
        #SBATCH --signal=USR1@120
        python train.py
    Good:
        #SBATCH --signal=USR1@120
        srun python train.py
    """
    if not (signal := _signal(script)):
        return
    line, name, limit = signal.line, signal.name, limit_seconds(script.request.options)
    hidden = any(call.is_script for call in script.others)
    traps = {_NAMES.get(key, key): action for key, action in script.traps.items()}
    trap = traps.get(name)
    if not signal.seconds:
        yield Fault(line, "with @0, Slurm sends no warning", f"write {name}@120")
    elif signal.to_batch_shell:
        yield from _in_batch_shell(script, signal, traps)
    elif not hidden and all(training.in_batch_shell for training in script.trainings):
        message = f"Slurm sends {name} only to steps, and the training is not started by srun"
        fix = f"write B:{name}, trap {name}, and {_IN_THE_BACKGROUND}"
        if not trap and not any(training.launcher for training in script.trainings):
            fix = f"put `{srun_in_front(script)}` in front, or {fix}"
        yield Fault(line, message, fix)
    elif trap and trap.text and name.startswith("USR"):
        message = f"without B:, {name} goes to the steps, and never to the trap on line {trap.line}"
        yield Fault(line, message, f"write B:{name}, and {_IN_THE_BACKGROUND}", "warning")
    if 0 < limit <= signal.seconds:
        message = f"the warning is due before the job starts: it may run {format_time(limit)}"
        yield Fault(line, message, f"write {name}@{max(1, limit // 4)}", "warning")


@rule("error")
def signal_kills_launcher(script: Script) -> Faults:
    """`--signal` sends USR1 or USR2 to a step that runs torchrun, accelerate or deepspeed. The
    launcher has no handler and dies, so the training is cut off early, without a checkpoint.

    Bad:
        #SBATCH --signal=USR1@120
        srun torchrun --standalone train.py
    Good:
        #SBATCH --signal=B:USR1@120
        trap 'touch stop' USR1
        srun torchrun --standalone train.py &
        while kill -0 $! 2>/dev/null; do wait $!; done
    """
    signal = _signal(script)
    if not signal or signal.to_batch_shell or not signal.name.startswith("USR"):
        return
    # A trap inside the step may make the launcher ignore the signal.
    if re.search(rf"""trap\s+\\?["']{{1,}}\s*\\?["']+\s.*{signal.name}""", script.source):
        return
    for training in script.trainings:
        launcher = training.launcher
        if not launcher or not training.step or launcher.options.open:
            continue
        if signal.name not in (launcher.options.text("signals-to-handle") or ""):
            message = f"{signal.name} goes to {launcher.name}, which dies of it"
            fix = (
                f"write B:{signal.name}, trap it to touch a file that the training looks for, "
                f"and {_IN_THE_BACKGROUND}"
            )
            yield Fault(signal.line, message, fix)
