"""Running a plan on the machine at hand."""

import os
import shlex
import shutil
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from hpcfit.core.errors import InputError
from hpcfit.core.notes import say, warn
from hpcfit.launch.environment import unset_variables
from hpcfit.launch.library import install_runtime, output_folder
from hpcfit.launch.preflight import check_script
from hpcfit.launch.snapshot import capture_code
from hpcfit.launch.supervisor import supervise
from hpcfit.model.job import Job
from hpcfit.model.launchers import SRUN, TORCHRUN
from hpcfit.model.plan import Plan
from hpcfit.records import variables
from hpcfit.records.code import SUBMITTED
from hpcfit.records.folder import JobFolder
from hpcfit.records.status import STATUS, JobStatus
from hpcfit.render.batch import batch_script
from hpcfit.render.quoting import encode
from hpcfit.render.templates import Folder
from hpcfit.runtime.code.recording import keep
from hpcfit.slurm.steps import refuse_login_shell
from hpcfit.solver.solve import revised


class Outcome(NamedTuple):
    folder: JobFolder
    exit_code: int
    interrupted: bool


def local_job(job: Job) -> Job:
    """Return the job without the keys that only a cluster can honour."""
    if sys.platform != "linux":
        raise InputError("this command needs Linux", "use `hpcfit plan` and `hpcfit script` here")
    on_node = shlex.join(["srun", "--nodes=1", "--ntasks=1", "hpcfit", *sys.argv[1:]])
    refuse_login_shell(f"start it there with: {on_node}")
    if job.nodes > 1:
        say(f"running on this machine alone, not on {job.nodes} nodes")
    if job.requeue:
        say("`requeue` does nothing without Slurm")
    changes: dict[str, Any] = {"nodes": 1, "requeue": False, "time": None}
    changes |= {"sbatch": {}, "after": ()}
    if not (job.python or job.setup or job.container or shutil.which("python")):
        changes["python"] = (sys.executable,)
    return job.replace(**changes)


def run_here(
    plan: Plan,
    templates: Folder = None,
    *,
    stdout: int | None = None,
    time_limit: float | None = None,
) -> Outcome:
    """Run the job's script here. After `time_limit` seconds, stop it as if by Ctrl-C."""
    plan = _without_srun(plan)
    run_id = f"local-{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}"
    check_script(plan)
    plan, code = capture_code(plan)
    script = batch_script(plan, templates, run_id)
    for note in unset_variables(plan):
        warn(note.message)
    install_runtime(plan, script, required=True)
    folder = JobFolder(str(output_folder(plan.job) / run_id))
    try:
        os.makedirs(folder.path, exist_ok=True)
        Path(folder.local_script).write_bytes(encode(script.text))
    except OSError as error:
        cause = f"cannot write to {folder.path}: {error.strerror}"
        raise InputError(cause, "make room, or name another folder with --output-dir") from None
    if code:
        keep(folder, SUBMITTED, code)
    env = {
        name: value
        for name, value in os.environ.items()
        if not (name.startswith(variables.PRIVATE_PREFIX) or name in variables.OF_AN_ENCLOSING_JOB)
    }
    status, interrupted = supervise(["bash", folder.local_script], env, stdout, time_limit)
    with suppress(OSError):
        STATUS.write(folder.status(), JobStatus(status or int(interrupted), interrupted))
    return Outcome(folder, status, interrupted)


def _without_srun(plan: Plan) -> Plan:
    """Return the plan with a launcher that works without Slurm.

    A single rank needs no launcher. For several, torchrun sets the variables that srun would.
    """
    launcher = plan.traits
    if launcher.program_starts_ranks:
        return plan
    if plan.processes_per_node == 1 and not (launcher.starter and plan.job.launcher):
        launcher = SRUN
    elif not launcher.starter:
        launcher = TORCHRUN
    return revised(plan, launcher=launcher.name)
