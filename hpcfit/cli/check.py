"""hpcfit check"""

import sys
from typing import TYPE_CHECKING

import click

from hpcfit.cli.output import json_option, show, show_json
from hpcfit.core.errors import InputError
from hpcfit.core.notes import say, warn
from hpcfit.core.words import count

if TYPE_CHECKING:
    from hpcfit.check.findings import Finding
    from hpcfit.check.sbatch.reading import Cluster

_WIDEST = 200
_COLOURS = {"error": "red", "warning": "yellow", "info": "cyan"}


def _printable(text: str) -> str:
    # A script's control characters must not reach the terminal.
    return "".join(char if char.isprintable() else " " for char in text)


def _show_finding(path: str, finding: "Finding", row: str) -> None:
    label = click.style(f"{finding.level}[{finding.code}]", fg=_COLOURS[finding.level], bold=True)
    show(f"{_printable(path)}:{finding.line}: {label}: {_printable(finding.message)}")
    row = row.strip()
    show(f"    {_printable(row[:_WIDEST])}{'…' * (len(row) > _WIDEST)}")
    show(f"  Fix: {_printable(finding.fix)}\n")


def _record(path: str, finding: "Finding") -> dict[str, object]:
    fields = finding._asdict()
    fixable = bool(fields.pop("edits"))
    return {"file": path, **fields, "fixable": fixable}


def _summary(findings: "list[Finding]", scripts: int) -> str:
    found = count(len(findings), "finding") if findings else "no findings"
    text = f"{found} in {count(scripts, 'script')}"
    if infos := sum(not finding.fails for finding in findings):
        text += f", {infos} only for information"
    if fixable := sum(bool(finding.edits) for finding in findings):
        text += f"; --fix makes {fixable} of the fixes"
    return text


def _change(path: str, source: str, cluster: "Cluster", *, write: bool, add_env: bool) -> str:
    """Make the fixes or show them, and return what the file then holds."""
    from hpcfit.check.env_line import old_python, with_env_line
    from hpcfit.check.fixes import diff, fixed
    from hpcfit.check.source import encode, write_source

    changed = fixed(source, cluster)
    try:
        changed = with_env_line(changed, cluster) if add_env else changed
    except InputError as error:
        warn(f"{path}: {error}")
    if add_env and (release := old_python(changed, cluster)):
        warn(
            f"{path}: the training runs on Python {release}, so `hpcfit env` gives it thread "
            "limits but no pinning and no report. Those need Python 3.10 or newer"
        )
    if not write:
        click.echo(encode(diff(path, source, changed)), nl=False)
    elif changed != source:
        say(f"changed {path}; the old one is {write_source(path, changed)}")
    return changed if write else source


@click.command()
@click.argument("scripts", nargs=-1, required=True, metavar="SCRIPT...")
@click.option("--node", "node_name", metavar="NODE", help="Also check against this file or preset.")
@click.option(
    "--slurm-version",
    metavar="RELEASE",
    help="Such as 23.11, or any. Default: that of sbatch here.",
)
@click.option("--diff", is_flag=True, help="Show the safe fixes as a patch, and change nothing.")
@click.option("--fix", is_flag=True, help="Make the safe fixes, and keep the old file as .bak.")
@click.option("--add-env", is_flag=True, help="With --diff or --fix: add the `hpcfit env` line.")
@json_option
def check(
    scripts: tuple[str, ...],
    node_name: str | None,
    slurm_version: str | None,
    diff: bool,
    fix: bool,
    add_env: bool,
    as_json: bool,
) -> None:
    """Find mistakes in sbatch scripts, without running them.

    Exits 1 with errors or warnings, 2 when a file cannot be read, and otherwise 0: what depends on
    an unknown release or site is only information. The comment `# hpcfit: ignore[CODE]` silences a
    finding on its own line or in the command below.
    """
    from hpcfit.check.cluster import find_cluster
    from hpcfit.check.findings import check_source
    from hpcfit.check.source import read_source

    if diff and (fix or as_json):
        raise InputError(
            "it prints a patch and changes nothing", "drop --fix and --json", where="--diff"
        )
    if add_env and not (diff or fix):
        raise InputError("it changes the script", "add --diff or --fix", where="--add-env")
    cluster = find_cluster(node_name, slurm_version)
    found: list[tuple[str, Finding]] = []
    unreadable = 0
    for path in scripts:
        try:
            source = read_source(path)
            if diff or fix:
                source = _change(path, source, cluster, write=fix, add_env=add_env)
        except InputError as error:
            say(f"error: {error}")
            unreadable += 1
            continue
        findings, notes = check_source(source, cluster)
        for note in notes:
            warn(f"{path}: {note}")
        rows = source.split("\n")
        found += [(path, finding) for finding in findings]
        for finding in findings if not as_json and not diff else ():
            _show_finding(path, finding, rows[finding.line - 1])
    if as_json:
        show_json([_record(*each) for each in found])
    elif checked := len(scripts) - unreadable:
        say(_summary([finding for _, finding in found], checked))
    sys.exit(2 if unreadable else 1 if any(finding.fails for _, finding in found) else 0)
