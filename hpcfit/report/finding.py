"""The report for what the user named: from a job's folder, or else from Slurm."""

import re
from typing import Any, NamedTuple

from hpcfit.core.errors import InputError
from hpcfit.report import accounted, summary
from hpcfit.report.folder import find_job
from hpcfit.report.slurm_state import look_up
from hpcfit.report.views import text
from hpcfit.slurm.jobs import ENDED
from hpcfit.slurm.local import slurm_is_here


class Found(NamedTuple):
    name: str
    """The job id or folder with which `find_report` finds this job again."""
    text: str
    json: dict[str, Any]
    recorded: summary.Report | None

    @property
    def ended(self) -> bool:
        return self.json["state"] in (*ENDED, "ENDED", "UNKNOWN")


def find_report(name: str | None, output_dir: str) -> Found:
    try:
        folder = find_job(name, output_dir)
    except InputError as error:
        if not (name and re.fullmatch(r"[0-9]{1,10}([_+][0-9]{1,10})?", name)):
            raise
        if not (rows := look_up(name)):
            error.cause += ", and Slurm knows no such job" if slurm_is_here() else ""
            raise
        brief = accounted.accounted_report(name, rows)
        return Found(name, accounted.as_text(brief), accounted.as_json(brief), None)
    report = summary.build_report(folder)
    return Found(folder.path, text.as_text(report), summary.as_json(report), report)
