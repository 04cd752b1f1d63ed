"""The notes of a plan: what may go wrong, and what the user has to do."""

import re
from collections.abc import Iterator

from hpcfit.core.archives import archive_kind
from hpcfit.core.notes import Note
from hpcfit.core.threads import BINDING_VARIABLES
from hpcfit.core.units import format_size, format_time
from hpcfit.core.words import count
from hpcfit.model.plan import Plan
from hpcfit.model.words import spelling
from hpcfit.records.plan import STORING_BOOST_PARTS
from hpcfit.solver import training
from hpcfit.solver.command_advice import command_notes
from hpcfit.solver.invocation import shows_no_workers
from hpcfit.solver.memory import USABLE
from hpcfit.solver.packing import runs_a_gpu_holds
from hpcfit.solver.programs import program_notes
from hpcfit.solver.shape import gpus_to_request


def notes(plan: Plan) -> tuple[Note, ...]:
    """Return all notes for a plan, with the warnings first."""
    sources = (
        _cores,
        _gpus,
        _memory,
        _data,
        command_notes,
        program_notes,
        _environment,
        _time,
        training.duration_notes,
        training.feeding_notes,
        _hangs,
        _node,
    )
    found = [note for source in sources for note in source(plan)]
    return tuple(sorted(found, key=lambda note: note.level != "warning"))


def _cores(plan: Plan) -> Iterator[Note]:
    threads = max(1, plan.workers) * plan.threads_per_worker
    measured = plan.job.measured
    # A worker that was measured to wait on I/O keeps only part of a core busy.
    busy = (
        measured.batch_cpu_time / measured.batch_wall_time
        if measured.batch_cpu_time and measured.batch_wall_time
        else 1
    )
    if threads > plan.cores_per_process:
        yield Note(
            "oversubscribed",
            "info" if busy < 0.75 else "warning",
            f"{count(plan.workers, 'worker')} × {count(plan.threads_per_worker, 'thread')} = "
            f"{threads}, on {count(plan.cores_per_process, 'core')} per process. That pays only "
            "while the workers wait on I/O.",
        )
    if plan.workers and not (plan.gpus_per_node or plan.known) and shows_no_workers(plan.job):
        text = "This is planned as a training with DataLoader workers, so NumPy and the like get"
        fix = f"For a program without them, --gpus-per-node 0 gives it {plan.cores_per_process}."
        yield Note("cpu-training", "info", f"{text} one thread. {fix}")
    if plan.workers and plan.threads_per_worker > 1:
        yield Note(
            "worker-threads",
            "info",
            "The threads serve NumPy, OpenCV and the like; torch's own pool is always 1 in a "
            "worker. More workers with one thread each are usually faster.",
        )


def _gpus(plan: Plan) -> Iterator[Note]:
    used = min(plan.gpus_per_node, plan.processes_per_node)
    taken = gpus_to_request(plan.node, plan.gpus_per_node)
    if used < taken:
        text = f"The job holds {count(taken, 'GPU')} per node and has processes for {used}."
        fix = "More runs" if plan.packing else "`runs: N`, with independent runs,"
        yield Note("idle-gpus", "warning", f"{text} {fix} would fill them.")
    spare = plan.node.cores - plan.cores_per_node
    if not plan.gpus_per_node and spare < plan.node.gpus:
        text = f"The job uses none of the node's GPUs, and leaves them {count(spare, 'core')}."
        yield Note("stranded-gpus", "warning", f"{text} A partition of CPUs would suit it better.")
    if not (plan.packing and used):
        return
    most = -(-plan.processes_per_node // used)
    fitting = runs_a_gpu_holds(plan.node, plan.job)
    if fitting and most > fitting:
        text = f"{most} runs share a GPU whose memory holds {fitting}."
        yield Note("gpu-memory-exceeded", "warning", text)
    if most > 1:
        first = plan.resumed_runs or range(plan.packing.runs)
        starting = first[:: plan.nodes][: plan.processes_per_node]
        shared = range(min(used, len(starting) - used))
        groups = [
            f"{' and '.join(map(str, starting[gpu::used]))} share GPU {gpu}" for gpu in shared
        ]
        unknown = "" if fitting else " Set `gpu_memory_per_run` to check that they fit."
        text = f"Runs {'; '.join(groups)}, so they will be slower.{unknown}"
        if groups:
            yield Note("shared-gpu", "info", text)


def _memory(plan: Plan) -> Iterator[Note]:
    stores = STORING_BOOST_PARTS.intersection(plan.job.boost)
    if stores and plan.memory.cache_bytes < (plan.job.data.size or 1):
        yield Note(
            "small-store",
            "info",
            f"Boost has {format_size(plan.memory.cache_bytes)} for decoded files, so most are "
            "decoded each time. Give it more `memory`, or stage the data on disk and not in RAM.",
        )
    needed, available = sum(plan.memory.needs_bytes.values()), plan.memory.available_bytes
    if needed > available:
        yield Note(
            "memory-exceeded",
            "warning",
            f"The job may need {format_size(needed)} and has {format_size(available)}. Use fewer "
            "workers, or correct the estimate with `memory_per_worker` and `memory_per_process`.",
        )
    if plan.job.memory and plan.job.memory > plan.node.memory * (1 + USABLE) / 2:
        text = "Slurm may offer less than the node's nominal memory. Leave `memory` out for all."
        yield Note("memory-near-limit", "warning", text)


def _data(plan: Plan) -> Iterator[Note]:
    data = plan.job.data
    if data.path is None or data.preload == "off":
        return
    if data.size is None:
        text = f"{data.path} cannot be read from here. Give `data.size` so that it is budgeted."
        yield Note("data-size-unknown", "warning", text)
    if re.search(r"\.(tar\.\w+|t[bx]z2?|7z|rar)$", data.path) and not archive_kind(data.path):
        text = "Only tar, tar.gz, tar.zst and zip are unpacked, so {data} names this archive."
        yield Note("archive-not-unpacked", "warning", text)
    if plan.preload.mode == "off" and archive_kind(data.path):
        text = "The archive is not unpacked, so {data} names the archive itself."
        yield Note("archive-not-unpacked", "warning", text)


def _environment(plan: Plan) -> Iterator[Note]:
    job, site = plan.job, plan.node.site
    for name in BINDING_VARIABLES:
        if plan.env.get(name, "false").lower() not in ("false", "disabled", "none", ""):
            text = f"{name} binds the main thread to one core, and its workers inherit that."
            yield Note("omp-binding", "warning", text)
    if "OMP_NUM_THREADS" in job.env and "MKL_NUM_THREADS" not in job.env:
        text = "torch follows MKL_NUM_THREADS before OMP_NUM_THREADS: set both in `env`."
        yield Note("mkl-overrides-omp", "warning", text)
    for line in job.setup:
        if "#SBATCH" in line:
            text = "Slurm ignores #SBATCH in `setup`. Put the directive under `sbatch:`."
            yield Note("directive-in-setup", "warning", text)
        for name in set(re.findall(r"\b(\w+)=", line)) & (plan.env.keys() - job.env.keys()):
            text = f"The plan overrides the {name} of `setup`. Put it under `env:` to keep it."
            yield Note("setup-overridden", "warning", text)
    directives = {"account": job.account or site.account, **site.sbatch, **job.sbatch}
    for name, value in directives.items():
        if name != "comment" and re.search(r"\$[\w{]", str(value)):
            text = f"Slurm does not expand variables in directives: --{name} stays {value}."
            yield Note("variable-in-directive", "warning", text)


def _time(plan: Plan) -> Iterator[Note]:
    if plan.requeue_warning_seconds is None:
        return
    text = f"The job is warned {format_time(plan.requeue_warning_seconds)} before its limit. "
    again = f"It is requeued up to {count(plan.job.max_requeues, 'time')}"
    if plan.requeuing.saves_trainer:
        text += f"{again}, once Lightning has saved."
    elif plan.requeuing.restarts:
        added = " ".join(map(spelling, plan.invocation.resume_args))
        text += f"{again}, and the command starts again{f' with {added}' if added else ''}. "
        text += "What it has not saved by itself is lost."
    else:
        text += (
            f"{again} if the training saves and calls hpcfit.requeue() once hpcfit.should_stop() "
            "is true. For a program that saves by itself, give --resume-args."
        )
    yield Note("requeue", "info", text)


def _hangs(plan: Plan) -> Iterator[Note]:
    job = plan.job
    if not job.monitor and (job.hang_timeout or job.on_hang != "report"):
        text = (
            "With `monitor: false` no hang is noticed, so `hang_timeout` and `on_hang` do nothing."
        )
        yield Note("hangs-unwatched", "warning", text)


def _node(plan: Plan) -> Iterator[Note]:
    node = plan.node
    if node.unconfirmed:
        text = f"Unconfirmed: {', '.join(node.unconfirmed)}. `hpcfit detect` on the cluster tells."
        yield Note("unconfirmed", "info", text)
    for text in node.site.notes:
        yield Note("site", "info", text)
