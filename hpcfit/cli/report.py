"""`hpcfit report`."""

import sys
import time
from datetime import datetime, timedelta
from typing import TYPE_CHECKING

import click

from hpcfit.cli.output import json_option, show, show_json
from hpcfit.core.errors import InputError
from hpcfit.core.notes import say

if TYPE_CHECKING:
    from hpcfit.report.finding import Found
    from hpcfit.report.summary import Report

_DATE = click.DateTime(["%Y-%m-%d"])


@click.command()
@click.argument("job", metavar="[ID", required=False)
@click.argument("later", metavar="[ID]]", required=False)
@click.option(
    "--output-dir",
    metavar="PATH",
    type=click.Path(readable=False),
    default="hpcfit-jobs",
    show_default=True,
    help="Where jobs make their folders.",
)
@click.option(
    "--html", metavar="FILE", type=click.Path(readable=False), help="Also write a page with charts."
)
@click.option(
    "-o", "--output", type=click.Path(readable=False), help="Write the job with the advice applied."
)
@click.option("--watch", is_flag=True, help="Keep the report up to date until the job ends.")
@click.option(
    "--list", "as_list", is_flag=True, help="List recent jobs, with GPU-hours and verdict."
)
@click.option("--user", metavar="NAME|all", help="With --list: this user's jobs, or everyone's.")
@click.option("--since", metavar="DATE", type=_DATE, help="With --list: submitted on or after it.")
@click.option("--until", metavar="DATE", type=_DATE, help="With --list: submitted on or before it.")
@click.option("--worst", is_flag=True, help="With --list: the jobs that lost most GPU-hours.")
@json_option
def report(
    job: str | None,
    later: str | None,
    output_dir: str,
    html: str | None,
    output: str | None,
    watch: bool,
    as_list: bool,
    user: str | None,
    since: datetime | None,
    until: datetime | None,
    worst: bool,
    as_json: bool,
) -> None:
    """Say where a job's time went, and what to change.

    ID is the folder of a running or ended job, or the id of any Slurm job. The default is the
    latest that hpcfit started. With two jobs, it shows what changed and what that gained.
    """
    from hpcfit.report.finding import find_report

    if as_list:
        if job or html or output or watch:
            raise InputError(
                "it lists all jobs", "name no job, and no file to write", where="--list"
            )
        _list(output_dir, as_json, user, since, until, worst)
        return
    if user or since or until or worst:
        raise InputError("--user, --since, --until and --worst choose among jobs", "add --list")
    if job is not None and later is not None:
        if html or output or watch:
            raise InputError("--html, -o and --watch are for one job", "name only one")
        _compare(job, later, output_dir, as_json)
        return
    if watch and as_json:
        raise InputError("it is for a terminal", "leave out --json", where="--watch")
    found = find_report(job, output_dir)
    if found.recorded is None and (html is not None or output is not None):
        cause = f"hpcfit has no records of job {found.name}, and Slurm's figures are too few"
        raise InputError(cause, "leave this option out", where="-o" if html is None else "--html")
    if watch:
        found = _watch(found, output_dir)
    if found.recorded:
        _write(found.recorded, html, output)
    if as_json:
        show_json(found.json)
    elif not watch:
        show(found.text)


def _list(
    output_dir: str,
    as_json: bool,
    user: str | None,
    since: datetime | None,
    until: datetime | None,
    worst: bool,
) -> None:
    from hpcfit.report.listing import Selection, as_table, recent_jobs

    try:
        first = since.timestamp() if since else None
        last = (until + timedelta(days=1)).timestamp() if until else None
    except (ValueError, OverflowError):
        raise InputError("the date is out of range", "write it like 2026-03-31") from None
    if since and until and since > until:
        raise InputError("it is before --since", "swap the two dates", where="--until")
    jobs = recent_jobs(output_dir, Selection(user, first, last, worst))
    if as_json:
        show_json([job._asdict() for job in jobs])
    elif jobs:
        show(as_table(jobs, users=user is not None))
    else:
        which = "such job" if user or since or until else "job"
        say(f"there is no {which} in {output_dir}, and Slurm lists none")


def _compare(earlier: str, later: str, output_dir: str, as_json: bool) -> None:
    from hpcfit.report import comparison
    from hpcfit.report.finding import find_report

    reports = []
    for name in (earlier, later):
        if not ((recorded := find_report(name, output_dir).recorded) and recorded.budget.elapsed):
            fix = "name two jobs that hpcfit has recorded, or give their --output-dir"
            raise InputError(f"there are no records of job {name} to compare", fix)
        reports.append(recorded)
    if as_json:
        show_json(comparison.as_json(*reports))
    else:
        show(comparison.as_text(*reports))


def _watch(found: "Found", output_dir: str) -> "Found":
    from hpcfit.report.finding import find_report

    shown, began = "", time.monotonic()
    while True:
        if found.text != shown:
            click.clear()  # This does nothing when the output is a pipe.
            show(("\n" if shown and not sys.stdout.isatty() else "") + found.text)
            shown = found.text
        if found.ended:
            return found
        # Query Slurm less often as time goes by, as `submit --wait` does.
        time.sleep(min(30, max(2, (time.monotonic() - began) / 10)))
        found = find_report(found.name, output_dir)


def _write(result: "Report", html: str | None, output: str | None) -> None:
    if html is not None:
        from hpcfit.report.views.page import as_html

        page = as_html(result)
        try:
            with open(html, "w", encoding="utf-8") as file:
                file.write(page)
        except OSError as error:
            cause = f"cannot write {html}: {error.strerror}"
            raise InputError(cause, "name another file", where="--html") from None
        say(f"wrote {html}")
    if output is not None:
        from hpcfit.report.next_job import write_next_job

        write_next_job(result, output)
        say(f"wrote {output}")
