"""The part of a plan that the running job reads."""

import hashlib
import json
import re

from hpcfit import __version__
from hpcfit.core.cpulist import format_cpus
from hpcfit.model.job import Job
from hpcfit.model.plan import Plan
from hpcfit.records.plan import JobPlan, LoaderArguments
from hpcfit.records.status import SWEEP, Sweep
from hpcfit.render.library import library_name
from hpcfit.solver.shape import gpus_to_request

_RANK_VARIABLES = re.compile(r"\$\{?(\w*RANK|SLURM_(PROC|LOCAL|NODE)ID)\b")
_PASSED_ON = JobPlan._field_defaults.keys() & Job.model_fields.keys() - {"command", "snapshot"}


def sweep_file(plan: Plan) -> tuple[str, bytes] | None:
    """Return the name and content of the list of runs. Only the slot runner reads that file."""
    values = plan.job.runs if isinstance(plan.job.runs, tuple) else None
    if values is None and plan.earlier is None:
        return None
    sweep = Sweep(None, values)
    if earlier := plan.earlier:
        first_job = earlier.jobs[0] if earlier.jobs else None
        carried = earlier.jobs, earlier.dropped, earlier.unfinished
        sweep = Sweep(earlier.left, values, earlier.begun, first_job, *carried)
    content = SWEEP.encode(sweep)
    return f"runs-{hashlib.sha256(content).hexdigest()[:12]}.json", content


def job_file(plan: Plan) -> bytes:
    """Serialise the job for `hpcfit report -o` and `--resume`.

    A list of runs has its own file, and `after` holds for one submission only.
    """
    job = plan.asked or plan.job
    exclude = {"after", "runs"} if isinstance(job.runs, tuple) else {"after"}
    return json.dumps(job.model_dump(exclude_unset=True, exclude=exclude)).encode()


def job_plan(plan: Plan, *, local: bool = False, stock_executor: bool = False) -> JobPlan:
    job, node, sweep, command = plan.job, plan.node, sweep_file(plan), plan.invocation.command
    typed = command.typed if command else ()
    exclusive = plan.request.directives.get("exclusive") is True and not local
    in_job = JobPlan(
        hpcfit=__version__,
        node=node.name,
        name=plan.name,
        nodes=plan.nodes,
        gpus_per_node=plan.gpus_per_node,
        processes_per_node=plan.processes_per_node,
        processes_per_gpu=plan.processes_per_gpu,
        cores_per_process=plan.cores_per_process,
        workers=plan.workers,
        threads_per_worker=plan.threads_per_worker,
        trainer_threads=plan.trainer_threads,
        loader=LoaderArguments(**plan.loader),
        launcher="submitit" if stock_executor else plan.launcher,
        local=local,
        memory_bytes=plan.memory.available_bytes,
        whole_nodes=node.site.whole_nodes and not local,
        preload=plan.preload.mode,
        gpu_vendor=node.vendor,
        runs=job.run_count,
        command=typed,
        time_seconds=plan.time_seconds,
        requeue_warning_seconds=plan.requeue_warning_seconds,
        # On a shared node, the CPU mask is either already the job's share, or is shared with other
        # jobs that would pick the same cores.
        core_cap=job.cores_per_process if node.site.whole_nodes else None,
        numa={str(domain): format_cpus(cpus) for domain, cpus in node.numa.items()} or None,
        gpu_numa=node.gpu_numa or None,
        sweep=sweep[0] if sweep else None,
        library=library_name(),
        starter=plan.traits.starter.module if plan.traits.starter else None,
        program_starts_ranks=plan.traits.program_starts_ranks and not stock_executor,
        ranks_from_slurm=stock_executor,
        passes_workers=plan.invocation.passes_workers,
        run_variables=plan.invocation.run_variables,
        tuning=plan.tuning,
        snapshot=plan.snapshot,
        requeue_mode="off" if local or stock_executor else plan.requeue,
        resume_words=len(plan.invocation.resume_args) if plan.packing else 0,
        own_variables=tuple(plan.invocation.env),
        program=plan.program,
        first_run_alone=bool(plan.known and plan.known.first_run_alone),
        remade_files=tuple(plan.known.remade_files) if plan.known else (),
        held_gpus=node.gpus if exclusive else gpus_to_request(node, plan.gpus_per_node),
        node_gpus=node.gpus,
        longest_time_seconds=node.site.max_time or None,
        passes_rank=bool(_RANK_VARIABLES.search(" ".join([*typed, *job.env.values()]))),
    )
    # Job keys that the runtime reads unchanged are copied by name, and need no line above.
    return in_job._replace(**{key: getattr(job, key) for key in _PASSED_ON})
