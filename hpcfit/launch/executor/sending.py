"""Sending a finished script through submitit, which would otherwise write its own."""

from pathlib import Path
from subprocess import CalledProcessError
from typing import Any

from submitit.core.utils import FailedJobError
from submitit.slurm.slurm import SlurmExecutor

from hpcfit.core.errors import InputError
from hpcfit.launch.executor.jobs import FittedJob, JobOutputs
from hpcfit.render.quoting import encode
from hpcfit.slurm.commands import Reply
from hpcfit.slurm.submission import job_id, sbatch_command


class _Executor(SlurmExecutor):
    def __init__(self, text: str, outputs: JobOutputs) -> None:
        super().__init__(outputs.output)
        self._text, self._outputs = text, outputs
        self.script_file: Path | None = None

    def job_class(self, job_id: str, **_: Any) -> FittedJob:  # type: ignore[override]
        return FittedJob(self._outputs, job_id)

    def _make_submission_file_text(self, command: str, uid: str) -> str:
        # `_make_submission_command` writes the script: submitit would use the locale's encoding.
        return ""

    def _make_submission_command(self, submission_file_path: Path) -> list[str]:
        self.script_file = submission_file_path
        submission_file_path.write_bytes(encode(self._text))
        return sbatch_command(str(submission_file_path))

    @staticmethod
    def _get_job_id_from_submission_command(string: bytes | str) -> str:
        return job_id(Reply(0, str(string), ""))


def send(text: str, outputs: JobOutputs) -> FittedJob:
    executor = _Executor(text, outputs)
    try:
        job = executor._submit_command("")
    except FailedJobError as error:
        failed = error.__cause__
        assert isinstance(failed, CalledProcessError)
        job = FittedJob(outputs, job_id(Reply(failed.returncode, failed.stdout, failed.stderr)))
        job.paths.move_temporary_file(str(executor.script_file), "submission_file")
    except OSError as error:
        cause = f"cannot write to {outputs.output}: {error.strerror}"
        raise InputError(cause, "make room, or name another folder with --output-dir") from None
    finally:
        if executor.script_file:
            executor.script_file.unlink(missing_ok=True)
    assert isinstance(job, FittedJob)
    for each in job.slurm_ids().values():
        job.watcher.submitted(each)
    return job
