"""Rules for mistakes that end a job before its training has finished."""

import re

from hpcfit.check.bash.options import grammar, read_options
from hpcfit.check.rules.rule import Fault, Faults, rule
from hpcfit.check.sbatch.calls import Call
from hpcfit.check.sbatch.reading import Script
from hpcfit.check.sbatch.request import times
from hpcfit.check.sbatch.trainings import is_chore
from hpcfit.core.units import format_size, parse_seconds

_LONG_SLEEP = 600


def _bytes(text: str | None) -> int | None:
    """Parse a size as coreutils do: 1K and 1KiB are 1024, and 1KB is 1000."""
    found = re.fullmatch(r"([0-9]{1,18})(?:([KMGT])(B|IB)?)?", (text or "").upper())
    if not found:
        return None
    return int(found[1]) * int(
        (1000 if found[3] == "B" else 1024) ** " KMGT".index(found[2] or " ")
    )


def _written(call: Call) -> tuple[str, int | None]:
    """Return the file that a command writes, and its size if the command states one."""
    stdout = call.stdout.text if call.stdout else ""
    if call.name == "dd":
        operands = dict(word.text.split("=", 1) for word in call.words if "=" in word.text)
        block = "1" if "count_bytes" in operands.get("iflag", "") else operands.get("bs", "512")
        size = times(_bytes(block), _bytes(operands.get("count")))
        return operands.get("of", stdout), None if "sparse" in operands.get("conv", "") else size
    if call.name in ("fallocate", "head"):
        options = read_options(call.words[1:], grammar("l/length c/bytes o/offset n/lines"))
        target = options.rest[0].text if options.rest and call.name == "fallocate" else stdout
        return target, _bytes(options.text("length", "bytes"))
    return "", None


@rule("error")
def shm_exceeds_memory(script: Script) -> Faults:
    """More is written to `/dev/shm` than the job's memory. It is RAM, and counts against the
    limit, so the job is killed. Only sizes that the script states are counted: those of `dd`,
    `fallocate` and `head -c`.

    Bad:
        #SBATCH --mem=64G
        dd if=tokens.bin of=/dev/shm/tokens.bin bs=1G count=150
    Good:
        #SBATCH --mem=200G
        dd if=tokens.bin of=/dev/shm/tokens.bin bs=1G count=150
    """
    memory, files = script.request.memory, dict[str, int]()
    folder = ""
    for call in script.calls if memory else ():
        if call.name in ("cd", "pushd", "popd"):
            folder = call.words[-1].text
        if call.name in ("rm", "mv"):
            files.clear()
        path, size = _written(call)
        if path[:1].isalnum():
            path = f"{folder}/{path}"
        if memory and size and path.startswith("/dev/shm/"):
            files[path] = size
            if (total := sum(files.values())) > memory:
                message = (
                    f"{format_size(total)} in /dev/shm counts against the job's "
                    f"{format_size(memory)} of memory"
                )
                fix = f"add {format_size(total)} to the memory that it needs, or use local disk"
                yield Fault(call.line, message, fix)
                return


def _holds_script(call: Call) -> bool:
    if call.name == "sleep":
        length = call.words[-1].text
        seconds = parse_seconds(length) or parse_seconds(f"{length}s")
        return call.context.repeated or seconds is None or seconds >= _LONG_SLEEP
    follows = any(re.match(r"-[fFl]|--(follow|pid|loop)|dmon", word.text) for word in call.words)
    return not is_chore(call) or (call.name in ("tail", "nvidia-smi") and follows)


@rule("error")
def background_without_wait(script: Script) -> Faults:
    """A training is started with `&`, and the script ends without waiting for it. The job ends
    with the script, and Slurm kills whatever is left.

    Bad:
        #SBATCH --cpus-per-task=8
        python train.py --fold 0 &
        python train.py --fold 1 &
    Good:
        #SBATCH --cpus-per-task=8
        python train.py --fold 0 &
        python train.py --fold 1 &
        wait
    """
    scripts = (
        c for c in script.others if c.context.step or (c.is_script and not c.words[0].anything)
    )
    watched = {id(call) for call in (*scripts, *(training.call for training in script.trainings))}
    abandoned = None
    for call in script.calls:
        if not call.context.background:
            abandoned = None if _holds_script(call) or call.name == "kill" else abandoned
        elif id(call) in watched and not abandoned:
            abandoned = call
    # A script without directives may not be a Slurm job.
    if abandoned and script.request.options.given:
        message = "this runs in the background, and Slurm kills it when the script ends"
        yield Fault(abandoned.line, message, "end the script with `wait`")


@rule("info")
def failure_hidden(script: Script) -> Faults:
    """The training's exit status is lost, to a pipe without `pipefail` or to a later command
    without `set -e`. A job that crashed then ends as COMPLETED, and `afterok` jobs start.

    Bad:
        #SBATCH --cpus-per-task=8
        python train.py | tee train.log
        echo done
    Good:
        #SBATCH --cpus-per-task=8
        set -eo pipefail
        python train.py | tee train.log
        echo done
    """
    if not script.main_trainings or "ERR" in script.traps:
        return
    call = script.main_trainings[-1].call
    # A sourced file may have set either option, and a later program may fail in its turn.
    later = script.calls[[id(each) for each in script.calls].index(id(call)) + 1 :]
    if call.env_open or call.context.background or not all(map(is_chore, later)):
        return
    # A command that is kept in a variable has its first word above the srun that starts it.
    line = max(call.line, (call.context.step or call).line)
    ends = "so the job ends as COMPLETED even if it fails"
    if call.fate == "pipe" and "PIPESTATUS" not in script.source:
        message = f"the pipe drops this command's exit status, {ends}"
        yield Fault(line, message, "put `set -eo pipefail` above it")
    elif call.fate == "later" and not re.search(r"\$\{?(\?|PIPESTATUS)", script.source):
        message = f"a later command replaces this one's exit status, {ends}"
        fix = "put `set -e` above it; or put `status=$?` below it, and end with `exit $status`"
        yield Fault(line, message, fix)
