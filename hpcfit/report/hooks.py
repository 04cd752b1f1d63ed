"""What each hook did in a job."""

from collections import Counter
from collections.abc import Iterator

from hpcfit.core.units import format_time
from hpcfit.records.measurements import HookRecord
from hpcfit.report.folder import JobRecords


def totals(job: JobRecords) -> list[HookRecord]:
    """Add up the nodes and attempts. The hook that saved most comes first."""
    records = [hook for node in job.nodes.values() for hook in node.hooks]
    sums = []
    for name in {hook.name for hook in records}:
        own = [hook for hook in records if hook.name == name]
        passed_on = sum((Counter(hook.passed_on) for hook in own), Counter[str]())
        sums.append(
            HookRecord(
                name,
                served=sum(hook.served for hook in own),
                passed_on=dict(passed_on.most_common()),
                compared=sum(hook.compared for hook in own),
                cpu_seconds_saved=round(sum(hook.cpu_seconds_saved for hook in own), 2),
                off=next((hook.off for hook in own if hook.off), None),
            )
        )
    return sorted(sums, key=lambda hook: (-hook.cpu_seconds_saved, hook.name))


def _text(hook: HookRecord) -> str:
    parts, calls = [], hook.served + sum(hook.passed_on.values())
    if calls:
        served = f"served {hook.served:,} of {calls:,} {'call' if calls == 1 else 'calls'}"
        if hook.cpu_seconds_saved:
            served += f" and saved about {format_time(hook.cpu_seconds_saved)} of CPU time"
        parts.append(served)
    if hook.compared:
        parts.append(f"compared {hook.compared:,} with the library")
    if hook.passed_on:
        reasons = (f"{number:,} ({reason})" for reason, number in hook.passed_on.items())
        parts.append(f"passed on {', '.join(reasons)}")
    if hook.off:
        parts.append(f"is off: {hook.off}")
    return f"{hook.name} {'; '.join(parts)}"


def evidence(job: JobRecords) -> Iterator[tuple[str, str]]:
    for hook in totals(job):
        yield "Hook", _text(hook)
