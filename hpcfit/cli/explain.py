"""The plan on one screen."""

import textwrap
from collections.abc import Iterator

from click import style

from hpcfit.core.cpulist import format_cpus
from hpcfit.core.units import format_size, format_time
from hpcfit.core.words import count
from hpcfit.model.plan import Plan
from hpcfit.records.plan import STORING_BOOST_PARTS
from hpcfit.render.terminal import LABEL_WIDTH, label, row
from hpcfit.solver.placement import described_cores
from hpcfit.solver.remedies import boost_outlook
from hpcfit.solver.threads import other_splits

_COLOURS = ("cyan", "green", "yellow", "magenta", "blue", "red", "bright_cyan", "bright_green")
_BAR = 48
_MOST_ROWS = 12


def explain(plan: Plan, next_command: str) -> str:
    sections = (_header, _arithmetic, _map, _resources, _notes)
    blocks = ["\n".join(section(plan)) for section in sections]
    return "\n\n".join([*filter(None, blocks), f"{label('Next')}{next_command}"])


def _header(plan: Plan) -> Iterator[str]:
    node = plan.node
    facts = [
        count(node.cores, "core")
        + (f" × {node.threads_per_core} threads" * (node.threads_per_core > 1)),
        "AVX-512" if node.avx512 else "",
        format_size(node.memory),
        f"{node.gpus} × {node.gpu_model or 'GPU'}" if node.gpus else "no GPUs",
    ]
    yield f"{style(node.name, bold=True)}: {', '.join(filter(None, facts))}"
    if node.source:
        yield style(f"from {node.source[0]}", dim=True)


def _arithmetic(plan: Plan) -> Iterator[str]:
    cores, processes, workers = plan.cores_per_node, plan.processes_per_node, plan.workers
    unit = "runs" if plan.packing else "GPUs" if processes == plan.gpus_per_node else "processes"
    if workers and plan.threads_per_worker == cores // processes // workers:
        sum_ = f"{cores} / {processes} / {workers} = {plan.threads_per_worker}"
        meaning = f"cores / {unit} / workers = threads per worker"
        meaning += ", rounded down" if cores % (processes * workers) else ""
    elif plan.cores_per_process == cores // processes:
        sum_ = f"{cores} / {processes} = {plan.cores_per_process}"
        meaning = f"cores / {unit} = cores per process"
    else:
        sum_ = f"{processes} × {plan.cores_per_process} of {cores}"
        meaning = f"{unit} × cores per process, of the job's cores"
    yield f"  {style(sum_, bold=True, fg='green')}   ({meaning})"
    yield ""
    for name, reason in plan.reasons.items():
        yield f"  {name:<19}{style(f'{getattr(plan, name):>4}', bold=True)}  {reason}"
    if not plan.gpus_per_node:
        trainer = style(f"{plan.trainer_threads:>4}", bold=True)
        yield f"  {'trainer_threads':<19}{trainer}  the cores that loading leaves"


def _map(plan: Plan) -> Iterator[str]:
    cpus = [core.cpus[0] for core in described_cores(plan.node)]
    width = len(cpus) if len(cpus) <= 64 else _BAR
    column = {cpu: position * width // len(cpus) for position, cpu in enumerate(cpus)}
    for number, place in enumerate(plan.placement[:_MOST_ROWS]):
        taken = {column[cpu] for cpu in place.cpus}
        colour = _COLOURS[(number if place.gpu is None else place.gpu) % len(_COLOURS)]
        bar = "".join(style("█", fg=colour) if cell in taken else "·" for cell in range(width))
        name = f"{'slot' if plan.packing else 'rank'} {number:<2}"
        gpu = "" if place.gpu is None else f" GPU {place.gpu:<2}"
        ids = textwrap.shorten(format_cpus(place.cpus).replace(",", ", "), 30, placeholder=" …")
        yield f"  {name}{gpu} {bar}  cores {ids.replace(', ', ',')}"
    if len(plan.placement) > _MOST_ROWS:
        yield f"  … and {len(plan.placement) - _MOST_ROWS} more; --json has them all"


def _resources(plan: Plan) -> Iterator[str]:
    yield row("Job", _job(plan))
    yield from _memory(plan)
    if plan.job.data.path:
        where = {
            "ram": "is staged in RAM",
            "disk": "is staged on local disk",
            "off": "is read in place",
        }
        size = f" ({format_size(plan.preload.size_bytes)})" if plan.preload.size_bytes else ""
        yield row(
            "Data", f"{plan.job.data.path}{size} {where[plan.preload.mode]}: {plan.preload.reason}"
        )
    if plan.job.boost:
        yield row("Boost", ", ".join(plan.job.boost))
    elif plan.job.loader == "torch":
        yield row("Boost", f"off; {boost_outlook(plan.job)}")
    if training := _training(plan):
        yield row("Training", training)
    if plan.job.loader == "dali":
        yield row("Loader", f"hpcfit.dali_kwargs() gives num_threads={plan.threads_per_worker}")
        return
    yield row("Loader", ", ".join(f"{name}={value}" for name, value in plan.loader.items()))
    if "workers" in plan.job.boost and not plan.known:
        yield row("", "Boost starts DataLoaders with these workers, and adapts between epochs.")
    elif plan.job.override_workers:
        yield row("", "--override-workers gives these workers to the script's DataLoaders.")
    else:
        yield row(
            "",
            "The training gets `workers` from {workers} in its command, $HPCFIT_WORKERS or "
            "hpcfit.loader_kwargs(); --override-workers forces it on an unchanged script.",
        )
    splits = other_splits(plan.cores_per_process, plan.workers)
    if plan.gpus_per_node and splits and plan.job.measured.compute_time is None:
        listed = ", ".join(f"{workers} × {threads}" for workers, threads in splits)
        yield row("Or", f"{listed} (workers × threads). `hpcfit tune` measures which is best.")


def _job(plan: Plan) -> str:
    if plan.packing:
        shape = f"{count(plan.packing.runs, 'run')} on {count(plan.nodes, 'node')}"
        shape += ", as a job array" if plan.nodes > 1 else ""
    else:
        shape = f"{count(plan.nodes, 'node')} × {count(plan.processes_per_node, 'rank')}"
        shape += f", launcher {plan.launcher}"
    if plan.time_seconds is None:
        return f"{shape}, the partition's default time limit (see --time)"
    if plan.time_seconds == 0:
        return f"{shape}, with no time limit"
    default = " (the site's longest; less starts sooner)" if plan.job.time is None else ""
    return f"{shape}, for at most {format_time(plan.time_seconds)}{default}"


def _memory(plan: Plan) -> Iterator[str]:
    memory = plan.memory
    directives = plan.request.directives
    kinds = (name for name in ("mem", "mem-per-cpu", "mem-per-gpu") if name in directives)
    asked = " ".join(f"--{name}={directives[name]}" for name in kinds)
    whole = " (all of the node)" if memory.whole_node else ""
    needs = {use: size for use, size in memory.needs_bytes.items() if size}
    total = sum(needs.values())
    yield row(
        "Memory",
        f"{asked or 'given by the site'}{whole}; about {format_size(total)} needed, of "
        f"{format_size(memory.available_bytes)} safe to use",
    )
    scale = _BAR / max(total, memory.available_bytes)
    listed = [f"{use.title()} {format_size(size)}" for use, size in needs.items()]
    # The store takes only free memory, so it is not among the needs.
    if STORING_BOOST_PARTS.intersection(plan.job.boost) and "cache" not in needs:
        needs["store"] = memory.cache_bytes
        listed.append(f"Store of decoded files up to {format_size(memory.cache_bytes)}")
    cells = [(use, max(1, round(size * scale))) for use, size in needs.items() if size]
    colours = dict(zip([*memory.needs_bytes, "store"], _COLOURS, strict=False))
    bar = "".join(style(use[0].upper() * width, fg=colours[use]) for use, width in cells)
    yield " " * LABEL_WIDTH + f"[{bar}{'·' * (_BAR - sum(width for _, width in cells))}]"
    yield row("", ", ".join(listed))


def _training(plan: Plan) -> str:
    timing, given = plan.training, plan.job.training
    ranks = 1 if plan.packing else plan.nodes * plan.processes_per_node
    parts = []
    if timing.steps_per_epoch:
        batch = f"{given.batch_size}" + (f" × {ranks} ranks" if ranks > 1 else "")
        parts.append(
            f"{given.samples:,} samples in batches of {batch} are {timing.steps_per_epoch:,} steps"
        )
    if timing.epoch_seconds:
        parts.append(
            f"at {given.step_time:.4g} s per step, {format_time(timing.epoch_seconds)} per epoch"
        )
    if timing.total_seconds:
        parts.append(f"{format_time(timing.total_seconds)} for {count(given.epochs or 1, 'epoch')}")
    if timing.accumulation_steps:
        steps = count(timing.accumulation_steps, "accumulation step")
        parts.append(f"a global batch of {given.global_batch:,} takes {steps}")
    return "; ".join(parts)


def _notes(plan: Plan) -> Iterator[str]:
    for note in plan.notes:
        warning = note.level == "warning"
        yield row("Warning" if warning else "Note", note.message, "yellow" if warning else None)
