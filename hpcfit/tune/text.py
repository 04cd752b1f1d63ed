"""Formats the result of `hpcfit tune` for a terminal."""

from collections.abc import Iterator
from typing import Any

from hpcfit.core.units import format_time
from hpcfit.core.words import count
from hpcfit.render.terminal import LABEL_WIDTH, row


def describe(result: dict[str, Any]) -> str:
    blocks = (_choice(result), _trials(result), _stages(result), _boost(result), _notes(result))
    return "\n\n".join(filter(None, map("\n".join, blocks)))


def _unit(result: dict[str, Any]) -> str:
    return "thread" if result["loader"] == "dali" else "worker"


def _chosen_number(result: dict[str, Any]) -> int:
    """Return the chosen number of workers, or of threads for DALI.

    The number is in `threads_per_worker` only if the job says `loader: dali`.
    """
    threads = result["threads_per_worker"] if result["loader"] == "dali" else 0
    return int(result["workers"] or threads)


def _choice(result: dict[str, Any]) -> Iterator[str]:
    workers, measured = _chosen_number(result), result["measured"]
    setting = count(workers, _unit(result))
    if result["loader"] == "batchgenerators":
        setting += f" (nnUNet_n_proc_DA={workers})"
    elif result["loader"] == "torch" and workers:
        setting += f" × 1 thread, prefetch {result['prefetch_factor']}"
    why = "the cheapest that feeds the trainer" if result["fed"] else "the trainer still waits"
    why = why if result["fed"] or not result["trials"] else f"the fastest, and {why}"
    if result["inner_workers"]:
        setting = f"0 workers, and {result['inner_workers']} in the dataset's own loader"
        why = "as in the script" + ("" if result["fed"] else ", and the trainer still waits")
    yield row("Choice", f"{setting}, on {count(result['cores'], 'core')}: {why}")
    step, compute = result["training"]["step_time"], measured["compute_time"]
    yield row("Step", f"{format_time(step)}; {format_time(compute)} without waiting for data")
    yield row(
        "Batch",
        f"{count(result['training']['batch_size'], 'sample')} in "
        f"{format_time(measured['batch_wall_time'])} by one {_unit(result)}, "
        f"{format_time(measured['batch_cpu_time'])} of it CPU",
    )


def _trials(result: dict[str, Any]) -> Iterator[str]:
    if result["trials"]:
        yield f"{'Trials':<{LABEL_WIDTH}}{_unit(result)}s  prefetch       step  waiting  samples/s"
    for trial in result["trials"]:
        prefetch = (
            trial["prefetch_factor"] if trial["workers"] and result["loader"] == "torch" else "-"
        )
        rate = result["training"]["batch_size"] / trial["step_time"]
        chosen = (trial["workers"], trial["prefetch_factor"]) == (
            _chosen_number(result),
            result["prefetch_factor"],
        )
        yield (
            f"{'':<{LABEL_WIDTH}}{trial['workers']:>7}{prefetch:>10}{format_time(trial['step_time']):>11}"
            f"{trial['data_wait_share']:>9.0%}{rate:>11,.1f}{'  <' if chosen else ''}"
        )


def _stages(result: dict[str, Any]) -> Iterator[str]:
    width = max((len(stage["name"]) for stage in result["stages"]), default=0)
    for index, stage in enumerate(result["stages"]):
        share = stage["cpu_time"] / (result["measured"]["batch_cpu_time"] or 1)
        label = "" if index else "Stages"
        time = format_time(stage["cpu_time"])
        yield f"{label:<{LABEL_WIDTH}}{stage['name']:<{width}}{time:>11}{share:>6.0%}"


def _boost(result: dict[str, Any]) -> Iterator[str]:
    if (boost := result["boost"]) is None:
        return
    compared = {
        "equal": f"{count(boost['batches'], 'batch')} were equal with and without it, bit for bit",
        "different": "the batches DIFFERED with and without it",
        "unrepeatable": "the batches cannot be compared, since they differ even without it",
    }[boost["comparison"]]
    if not boost["hooks"] and boost["comparison"] != "different":
        yield row("Boost", f"none of its hooks served a call ({', '.join(boost['parts'])})")
        return
    state = "on" if boost["in_job"] else "off in this job"
    yield row("Boost", f"{state}; {compared}")
    plain = boost["plain_cpu_time"]
    for label, gain in (
        ("without boost", 1),
        ("first epoch", boost["first_epoch_gain"]),
        ("later epochs", boost["later_epochs_gain"]),
    ):
        times = "of CPU a batch" if label == "without boost" else f"{gain:>6.2f}×"
        yield f"{'':<{LABEL_WIDTH}}{label:<14}{format_time(plain / gain):>11} {times}"
    stored = f"; {boost['stored_share']:.0%} of the data fits in its store"
    served = ", ".join(boost["hooks"]) or "no hook"
    yield row("", f"served by {served}{stored if boost['stored_share'] else ''}")
    yield row("", "The allocator's own gain is not included.")


def _notes(result: dict[str, Any]) -> Iterator[str]:
    for note in result["notes"]:
        yield row("Warning" if note["level"] == "warning" else "Note", note["message"])
