"""The table of runs with which a packed job's log ends."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence

from hpcfit.core.files import tail
from hpcfit.core.steps import training_loader
from hpcfit.core.tables import aligned, varying
from hpcfit.core.units import format_time
from hpcfit.records.folder import JobFolder
from hpcfit.records.measurements import RANK
from hpcfit.records.status import RunStatus

_LONGEST_TABLE = 200


def table(
    folder: JobFolder,
    indices: Sequence[int],
    values: Sequence[Mapping[str, str]] | None,
    statuses: Mapping[int, RunStatus],
) -> str:
    states = {index: statuses[index].state if index in statuses else "waiting" for index in indices}
    shown = list(indices)
    if len(shown) > _LONGEST_TABLE:
        shown = [index for index in shown if states[index] not in ("succeeded", "waiting")]
    names, steps = varying(values or ()), _step_times(folder, shown)
    crashes = {each.run: each.crash.text for each in folder.read_messages() if each.crash}
    rows = [["run", *names, "state", "step", "GPU", "time", "error"]]
    for index in shown:
        cells = ["", "", ""]
        if status := statuses.get(index):
            cells = [status.gpu or "", format_time(status.seconds), ""]
        if status and status.state == "failed":
            # A worker's exception comes last within the one that the trainer raises.
            raised = crashes.get(index, "").strip().splitlines()
            last_words = tail(folder.run_log(index), 1)
            cells[2] = raised[-1] if raised else f"exit status {status.exit_code} {last_words}"
        own = [values[index][name] for name in names] if values else []
        rows.append([str(index), *own, states[index], steps.get(index, ""), *cells])
    totals = ", ".join(f"{number:,} {state}" for state, number in Counter(states.values()).items())
    return "\n".join([totals, *(f"  {line}" for line in aligned(rows))])


def _step_times(folder: JobFolder, indices: Sequence[int]) -> dict[int, str]:
    writers, times = {f"run-{index}" for index in indices}, {}
    for path in folder.record_files()[1]:
        if os.path.basename(path).partition(".")[0] in writers and (record := RANK.read(path)):
            totals = {number: loader.totals for number, loader in enumerate(record.loaders)}
            if record.run is not None and (chosen := training_loader(totals)) is not None:
                times[record.run] = format_time(totals[chosen].seconds / totals[chosen].steps)
    return times
