"""Which code a job ran, and whether that is what was submitted."""

import os
from collections.abc import Iterator
from typing import Any, NamedTuple

from hpcfit.core.cpulist import format_cpus
from hpcfit.core.notes import Note
from hpcfit.records.code import CODE, SUBMITTED, CodeVersion, diff_file, version_file, versions_run
from hpcfit.report.folder import JobRecords

_MOST_NOTES = 3


class Code(NamedTuple):
    job: JobRecords
    submitted: CodeVersion | None
    ran: list[list[CodeVersion]]
    """The starts of attempts and runs, grouped by the code that they started from."""

    @property
    def first(self) -> CodeVersion:
        """The code that the job began with, or else that with which it was submitted."""
        return next(filter(None, (*(starts[0] for starts in self.ran), self.submitted)))

    @property
    def snapshot(self) -> str | None:
        return self.job.plan.snapshot.copy if self.job.plan and self.job.plan.snapshot else None

    def _diff(self, version: CodeVersion) -> str | None:
        return path if os.path.exists(path := diff_file(self.job.folder, version)) else None

    def evidence(self) -> tuple[str, str]:
        frozen = ", from a snapshot" if self.snapshot else ""
        diff = f" (see {os.path.relpath(path)})" if (path := self._diff(self.first)) else ""
        return "Code", f"{self.first.described()}{frozen}{diff}"

    def notes(self) -> Iterator[Note]:
        expected = self.submitted or self.first
        since = "was submitted" if self.submitted else "began"
        others = [starts for starts in self.ran if starts[0].content != expected.content]
        for starts in others[:_MOST_NOTES]:
            runs = sorted({each.run for each in starts if each.run is not None})
            who = f"Run{'s' * (len(runs) > 1)} {format_cpus(runs)}" if runs else "The job"
            when = "again " if not runs and starts[0].attempt else ""
            diff = (
                f" The edits are in {os.path.relpath(p)}." if (p := self._diff(starts[0])) else ""
            )
            started = "may have started" if starts[0].at_first_batch else "started"
            text = f"{who} {started} {when}from {starts[0].described()}, but the job {since} with "
            text += f"{expected.described()}.{diff} `--snapshot` freezes the code at submission."
            yield Note("code-changed", "warning", text)

    def as_json(self) -> dict[str, Any]:
        versions = [
            {
                "commit": starts[0].commit,
                "changed": starts[0].changed,
                "diff": self._diff(starts[0]),
                "as_submitted": self.submitted and self.submitted.content == starts[0].content,
                "runs": sorted({each.run for each in starts if each.run is not None}),
                "attempts": sorted({each.attempt for each in starts}),
            }
            for starts in self.ran
        ]
        return {
            "commit": self.first.commit,
            "dirty": bool(self.first.changed),
            "snapshot": self.snapshot,
            "versions": versions,
        }


def code_of(job: JobRecords) -> Code | None:
    groups: dict[str, list[CodeVersion]] = {}
    for version in versions_run(job.folder):
        groups.setdefault(version.content, []).append(version)
    submitted = CODE.read(version_file(job.folder, SUBMITTED))
    return Code(job, submitted, list(groups.values())) if submitted or groups else None
