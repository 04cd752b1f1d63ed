"""Rules for thread pools, and for the variables that size and bind them."""

import re
from functools import lru_cache

from hpcfit.check.bash.expand import assigned
from hpcfit.check.bash.options import Option
from hpcfit.check.bash.words import plain
from hpcfit.check.edits import substitute
from hpcfit.check.rules.advice import LIMITS, MANY_WORKERS, is_uncapped, thread_limit, workers_of
from hpcfit.check.rules.cpus import cpus_in_words, has_too_many_workers
from hpcfit.check.rules.rule import Fault, Faults, rule
from hpcfit.check.sbatch.reading import Script
from hpcfit.check.sbatch.trainings import TrainingCall
from hpcfit.core.words import count


def _fitting_threads(training: TrainingCall, cpus: int) -> int:
    return max(1, cpus // training.ranks // max(1, workers_of(training)))


def _unexported(script: Script, training: TrainingCall) -> list[Option]:
    """Return the thread limits that the script sets but does not export.

    A variable that the script itself expands is left out, as that may be its only purpose.
    """
    call = training.call
    if call.env_open or call.context.container:
        return []
    return [limit for limit in call.unexported if not _is_passed_on(script.source, limit.name)]


@lru_cache(maxsize=16)
def _is_passed_on(source: str, name: str) -> bool:
    return bool(re.search(rf"(?m)^(?![ \t]*(#|echo|printf)).*\$\{{?{name}\b", source))


def _takes_export(script: Script, limit: Option) -> bool:
    """Return whether `export` before this assignment leaves those beside it as they are.

    In `A=1 export B=2`, A is lost. In `export B=2 A=1 C=$A`, C is empty.
    """
    for command in script.outline.commands:
        names = [found[0] for found in map(assigned, command.words) if found]
        if command.line == limit.line and limit.name in names and names[1:]:
            numbers = (re.fullmatch(r"\w+_THREADS=\d+", plain(w) or "") for w in command.words)
            return names[0] == limit.name and all(numbers)
    return True


@rule("warning")
def limit_not_exported(script: Script) -> Faults:
    """A thread limit is set without `export`, so it stays in the shell and the training never sees
    it.

    Bad:
        #SBATCH --cpus-per-task=8
        OMP_NUM_THREADS=2
        python train.py
    Good:
        #SBATCH --cpus-per-task=8
        export OMP_NUM_THREADS=2
        python train.py
    """
    for training in script.trainings:
        for limit in _unexported(script, training):
            name, line, threads, cpus = limit.name, limit.line, limit.value.number, training.cpus
            message = f"{name} is not exported, so the training does not get it"
            if cpus and threads and threads > 1 and threads * training.ranks > cpus:
                yield Fault(
                    line, message, f"write export {name}={_fitting_threads(training, cpus)}"
                )
            elif not _takes_export(script, limit):
                yield Fault(line, message, f"add the line `export {name}` below it")
            else:
                edits = substitute(script, line, rf"(?<!\S)(?={name}=)", "export ")
                yield Fault(line, message, f"write `export` before {name}", edits=edits)


@rule("warning")
def thread_oversubscription(script: Script) -> Faults:
    """Ranks × the exported thread count is more than the CPUs. Every rank opens a pool of that
    size, and the threads contend.

    Bad:
        #SBATCH --cpus-per-task=48 --gpus-per-node=4
        export OMP_NUM_THREADS=$SLURM_CPUS_PER_TASK
        torchrun --nproc-per-node=4 train.py
    Good:
        #SBATCH --cpus-per-task=48 --gpus-per-node=4
        export OMP_NUM_THREADS=$((SLURM_CPUS_PER_TASK / 4))
        torchrun --nproc-per-node=4 train.py
    """
    for training in script.trainings:
        limit = thread_limit(training)
        threads = limit.value.number or 0 if limit else 0
        ranks, cpus, workers = training.ranks, training.cpus, workers_of(training)
        if limit and cpus and threads > 1 and ranks * threads > cpus:
            factors = [count(ranks, "rank"), count(threads, "thread")]
            factors[1:1] = [count(workers, "worker")] * bool(workers)
            total = count(ranks * max(1, workers) * threads, "thread")
            message = f"{' × '.join(factors)} = {total} on {cpus_in_words(script, cpus)}"
            over = [
                name
                for name in LIMITS
                if (each := training.variable(name)) and (each.value.number or 0) * ranks > cpus
            ]
            fitting = " ".join(f"{name}={_fitting_threads(training, cpus)}" for name in over)
            yield Fault(limit.line, message, f"set {fitting}, or ask for more CPUs")


@rule("warning")
def threads_uncapped(script: Script) -> Faults:
    """A rank has 8 or more loader workers, and neither the script nor a launcher limits threads.
    torch limits its own pool in a worker, but NumPy's BLAS opens a thread for every CPU in each.

    Bad:
        #SBATCH --cpus-per-task=32
        python train.py --num-workers 30
    Good:
        #SBATCH --cpus-per-task=32
        export OMP_NUM_THREADS=1
        python train.py --num-workers 30
    """
    for training in script.trainings:
        workers, cpus = workers_of(training), training.cpus
        if not is_uncapped(training) or _unexported(script, training):
            continue
        # The rule workers-exceed-cpus reports more workers than CPUs.
        if training.workers and workers >= MANY_WORKERS and not has_too_many_workers(training):
            message = f"no thread limit reaches it: each of {workers} workers may use every CPU"
            if cpus and not training.step:
                ranks = training.ranks
                product = f"{count(ranks, 'rank')} × {workers} workers × {cpus} threads"
                message = f"no thread limit reaches it: up to {product} on {count(cpus, 'CPU')}"
            fix = "export " + " ".join(f"{limit}=1" for limit in LIMITS)
            yield Fault(training.workers.line, message, fix)


@rule("warning")
def omp_binding(script: Script) -> Faults:
    """`OMP_PROC_BIND` is on, or `OMP_PLACES` turns it on, for a training with loader workers.
    Importing torch then pins the main thread to one core, and every worker inherits that core.

    Bad:
        #SBATCH --cpus-per-task=8
        export OMP_PLACES=cores
        python train.py --num-workers 6
    Good:
        #SBATCH --cpus-per-task=8
        unset OMP_PLACES OMP_PROC_BIND
        python train.py --num-workers 6
    """
    for training in script.trainings:
        option = training.variable("OMP_PROC_BIND") or training.variable("OMP_PLACES")
        if not option or not option.value.known or not workers_of(training):
            continue
        # A place as large as a socket leaves enough cores for the workers.
        places = training.variable("OMP_PLACES")
        roomy = places and places.value.text.lower().startswith(("sockets", "numa", "ll_caches"))
        if option.value.text.lower() != "false" and not roomy:
            message = (
                f"{option.name}={option.value.text} pins the main thread to one core, "
                f"which its {count(workers_of(training), 'worker')} then share"
            )
            yield Fault(option.line, message, "unset OMP_PROC_BIND and OMP_PLACES")
