"""Turning the hooks' counts on a node into what its record holds."""

from collections import defaultdict

from hpcfit.records.measurements import HookRecord
from hpcfit.runtime.hooks.counts import COMPARED, OFF, PASSED_ON, SERVED, Key, Tally, read_counts


def hook_records(node_folder: str) -> tuple[HookRecord, ...]:
    by_hook: dict[str, dict[Key, Tally]] = defaultdict(dict)
    for key, tally in sorted(read_counts(node_folder).items()):
        by_hook[key.hook][key] = tally
    return tuple(_record(name, tallies) for name, tallies in by_hook.items())


def _record(name: str, tallies: dict[Key, Tally]) -> HookRecord:
    def calls(event: str) -> dict[str, int]:
        return {key.reason: tally.calls for key, tally in tallies.items() if key.event == event}

    saved = sum(
        each.nanoseconds for key, each in tallies.items() if key.event in (SERVED, PASSED_ON)
    )
    served, compared = (sum(calls(event).values()) for event in (SERVED, COMPARED))
    seconds = round(max(0, saved) / 1e9, 2)
    return HookRecord(
        name, served, calls(PASSED_ON), compared, seconds, next(iter(calls(OFF)), None)
    )
