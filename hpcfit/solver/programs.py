"""What a known program changes in a plan."""

from collections.abc import Iterator
from typing import Any

from hpcfit.core.errors import InputError
from hpcfit.core.notes import Note
from hpcfit.core.units import MIB
from hpcfit.core.words import count
from hpcfit.model.command import parse_command
from hpcfit.model.job import Job
from hpcfit.model.launchers import NONE
from hpcfit.model.node import Node
from hpcfit.model.plan import Plan
from hpcfit.model.programs import Program, find_program, has_option
from hpcfit.solver.memory import WORKER_MEMORY


def known_program(node: Node, job: Job) -> tuple[str, Program] | tuple[None, None]:
    found = job.command and find_program(parse_command(job.command), node.site.programs)
    return found or (None, None)


def with_program(node: Node, job: Job, name: str, program: Program) -> Job:
    """Return the job with the settings that its program implies. The job's own keys win."""
    command, keys = parse_command(job.command or ""), dict[str, Any]()
    if program.starts_ranks and job.launcher in (None, NONE.name):
        keys |= {"launcher": NONE.name, **_shape(node, job, name, program)}
    if program.extra_workers:
        each = (job.memory_per_worker or WORKER_MEMORY) * (1 + program.extra_workers)
        keys["memory_per_worker"] = f"{max(1, round(each / MIB))}M"
    obstacles = [each for each in program.cannot_resume_with if has_option(command, each)]
    if program.resume_args and job.resume_args is None:
        if not obstacles:
            keys["resume_args"] = program.resume_args
        elif job.requeue in (True, "restart"):
            cause = f"{name} refuses {' '.join(program.resume_args)} together with {obstacles[0]}"
            fix = f"leave --requeue out, and go on in a second job without {obstacles[0]}"
            raise InputError(cause, fix, key="requeue")
    return job.replace(**keys) if keys else job


def _shape(node: Node, job: Job, name: str, program: Program) -> dict[str, int]:
    ranks = program.ranks_in(parse_command(job.command or ""))
    option = program.ranks_option or program.devices_option
    if job.runs:
        if (ranks or 1) > 1:
            cause = f"{option} asks for {ranks} GPUs, and a packed run gets one"
            raise InputError(cause, f"leave {option} out, or submit each run alone", key="runs")
        return {}
    if job.nodes > 1 and program.one_node:
        cause = f"{name} trains on one node, so each of the {job.nodes} would do the same"
        raise InputError(cause, "use one node, or add --runs", key="nodes")
    gpus = node.gpus if job.gpus_per_node is None else job.gpus_per_node
    if ranks and ranks > gpus > 0:
        cause = f"{option} asks for {ranks} GPUs, and the job has {gpus}"
        raise InputError(cause, "make the two agree", key="command")
    return {"processes_per_node": ranks} if ranks and not job.processes_per_node else {}


def program_pools(program: Program | None, workers: int) -> dict[str, str]:
    pools = program.pools if program else {}
    return {name: str(max(1, min(most, workers))) for name, most in pools.items()}


def program_notes(plan: Plan) -> Iterator[Note]:
    if plan.known is None or not plan.known.starts_ranks or plan.packing:
        return
    if plan.traits.program_starts_ranks:
        text = f"{plan.program} starts its own ranks, so it gets no launcher."
        option = plan.known.ranks_option or plan.known.devices_option
        if option and plan.processes_per_node < plan.node.gpus:
            text += f" It uses {count(plan.processes_per_node, 'GPU')}; its {option} sets that."
        yield Note("known-program", "info", text)
    elif plan.nodes * plan.processes_per_node > 1:
        text = f"{plan.program} starts its own ranks, and may do so in each of {plan.launcher}'s."
        yield Note("nested-launcher", "warning", f"{text} Leave `launcher` out.")
