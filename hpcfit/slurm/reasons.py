"""Why a job waits, in plain words."""

import re
import time
from typing import NamedTuple

from hpcfit.core.units import format_time
from hpcfit.core.words import count
from hpcfit.slurm.jobs import JobRow


class Reason(NamedTuple):
    text: str
    fix: str = ""
    """What the user should change. It is set only if waiting does not help."""


_LIMITS = "`scontrol show partition` lists the limits"
_NODE_FILE = "check `sinfo`, and the node file against `hpcfit detect --partition NAME`"
_REASONS = {
    "None": Reason("the scheduler has not looked at it yet"),
    "Priority": Reason("jobs with a higher priority are ahead of it"),
    "Resources": Reason("it is next, and the nodes that it needs are in use"),
    "BeginTime": Reason("it is held back until its start time"),
    "Dependency": Reason("it depends on a job that has not ended"),
    "JobHeldUser": Reason("you have put it on hold, until `scontrol release`"),
    "JobHeldAdmin": Reason("an administrator has put it on hold"),
    "JobArrayTaskLimit": Reason("its array has as many elements running as it may"),
    "Licenses": Reason("the licences that it needs are in use"),
    "Reservation": Reason("its reservation has not begun, or is full"),
    "PartitionDown": Reason("its partition is closed for now"),
    "PartitionInactive": Reason("its partition is closed for now"),
    "Cleaning": Reason("its last attempt is being cleaned up"),
    "Prolog": Reason("its nodes are being prepared"),
    "BadConstraints": Reason("no node has its features, or can lay out its tasks, as things are"),
    "ReqNodeNotAvail, Reserved for maintenance": Reason(
        "it would run into a maintenance, which a shorter --time may avoid"
    ),
    "ReqNodeNotAvail": Reason("nodes that it needs are down, drained or reserved"),
    "Nodes required for job": Reason("nodes that it needs are down, drained or in use"),
    "PartitionTimeLimit": Reason(
        "its time is above the partition's limit",
        f"lower --time, and add --requeue to go on past it; {_LIMITS}",
    ),
    "PartitionNodeLimit": Reason(
        "the partition does not allow that number of nodes", f"change --nodes; {_LIMITS}"
    ),
    "PartitionConfig": Reason(
        "it asks for more nodes, CPUs, memory or time than the partition allows", _NODE_FILE
    ),
    "MaxMemPerLimit": Reason(
        "its memory is above the partition's limit", f"lower --memory; {_LIMITS}"
    ),
    "AccountNotAllowed": Reason("its account may not use this partition", "change --account"),
    "QOSNotAllowed": Reason("its QOS may not use this partition", "change --qos"),
    "DependencyNeverSatisfied": Reason(
        "the job that it depends on has ended in another way", "submit it without that dependency"
    ),
}
_LIMIT = re.compile(r"(QOS|Assoc|Association)?(Max|Min|Grp)(\w+)")
# Each row has a pattern for a limit's name, what the limit counts, and the option to change.
_COUNTED = (
    ("Minutes|Mins", "resource time", "--time"),
    ("Wall", "time", "--time"),
    ("GRES", "GPUs", "--gpus-per-node or --nodes"),
    ("Cpu", "CPUs", "--gpus-per-node or --cores-per-process"),
    ("Mem", "memory", "--memory"),
    ("^Node", "nodes", "--nodes"),
    ("Job", "jobs", "the number of jobs"),
    ("", "resources", "the request"),
)


def _limit(code: str) -> Reason | None:
    """Explain one of Slurm's some 200 limit codes, such as QOSMaxGRESPerJob or AssocGrpCpuLimit."""
    if not (match := _LIMIT.fullmatch(code)):
        return None
    owner, kind, rest = match.groups()
    counted, per, scope = rest.partition("Per")
    what, option = next(each[1:] for each in _COUNTED if re.search(each[0], counted))
    whose, command = ("its QOS", "qos") if owner in ("QOS", None) else ("its account", "assoc")
    fix = f"change {option}, or choose another --qos; `sacctmgr show {command}` lists the limits"
    if kind == "Min":
        return Reason(f"it asks for less than the least that {whose} allows, in {what}", fix)
    if per and scope.startswith(("Job", "Node")):
        unit = "one job" if scope.startswith("Job") else "one node"
        return Reason(f"it asks for more {what} than {whose} allows {unit}", fix)
    who = "your" if scope.startswith("User") else "your group's"
    text = f"together with {who} running jobs, it is above the {what} that {whose} allows"
    return Reason(text if what == "jobs" else f"{text}; if it is above that alone, it never starts")


def explain(code: str) -> Reason | None:
    known = (reason for start, reason in _REASONS.items() if re.match(rf"{start}\b", code))
    return next(known, None) or _limit(code)


def hopeless(job: JobRow) -> Reason | None:
    """Return why the job can never start, or None if it still may.

    A job with several partitions or QOS gives None, since the reason may apply to only one of them.
    """
    reason = explain(job.reason) if job.state == "PENDING" else None
    return reason if reason and reason.fix and "," not in job.partition + job.qos else None


def why_waiting(job: JobRow) -> str:
    """Describe why the job is pending, and when Slurm expects it to start."""
    if never := hopeless(job):
        return f"{never.text} ({job.reason}), so it cannot start: cancel it, and {never.fix}"
    reason = explain(job.reason)
    text = reason.text if reason else f"Slurm says `{job.reason}`"
    if reason and job.reason.isalnum() and job.reason != "None":
        text += f" ({job.reason})"
    if job.restarts:
        text = f"it has been requeued {count(job.restarts, 'time')}, and {text}"
    if job.start is None or (wait := job.start - time.time()) <= 0:
        return f"{text}; Slurm has no estimate of its start"
    clock = time.strftime("%a %d %b %H:%M", time.localtime(job.start))
    return f"{text}; Slurm expects it to start at {clock}, in {format_time(round(wait))}"
