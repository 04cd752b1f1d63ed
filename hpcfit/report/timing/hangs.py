"""A job's hangs, put together from the stalls that its nodes have recorded."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from hpcfit.core.units import format_time
from hpcfit.records.plan import HangAction
from hpcfit.records.stalls import CRASHING_SECONDS, Stack, Stall, grouped, step_counts
from hpcfit.report.folder import AttemptKey, JobRecords

_MOST_STACKS, _MOST_HOSTS = 8, 3


class Hang(NamedTuple):
    stalls: tuple[Stall, ...]
    """One stall for each node."""
    is_final: bool
    """The training has not gone on since, in this attempt or a later one."""
    is_certain: bool
    """If this is false, the training is only idle so far."""

    @property
    def first(self) -> Stall:
        return self.stalls[0]

    @property
    def since(self) -> float:
        return max(each.since for each in self.stalls)

    @property
    def until(self) -> float:
        return max(self.since, *(each.until for each in self.stalls))

    @property
    def seconds(self) -> float:
        return self.until - self.since

    @property
    def action(self) -> HangAction | None:
        actions = {each.action for each in self.stalls}
        return next((each for each in ("stop", "requeue", "report") if each in actions), None)

    @property
    def stacks(self) -> list[Stack]:
        return grouped(stack for each in self.stalls for stack in each.stacks)

    @property
    def main_stacks(self) -> list[Stack]:
        """The stacks of the ranks or, if none was known yet, of the other processes."""
        stacks = self.stacks
        processes = (each for each in stacks if each.role == "process")
        others = sorted(processes, key=lambda each: each.own_frame is None)
        return [each for each in stacks if each.role == "rank"] or others

    @property
    def odd_one(self) -> Stack | None:
        """The smallest group of ranks or, among equally small ones, that with the fewest steps."""
        ranks = [each for each in self.stacks if each.role == "rank"]
        steps = dict(step for each in self.stalls for step in each.steps)

        def oddness(stack: Stack) -> tuple[int, int]:
            return stack.threads, min((steps.get(rank, 0) for rank in stack.ranks), default=0)

        ranks.sort(key=oddness)
        return ranks[0] if len(ranks) > 1 and oddness(ranks[0]) < oddness(ranks[1]) else None

    @property
    def is_at_exit(self) -> bool:
        """Whether the script has run to its end, and Python waits for a thread or a process."""
        outermost = [each.frames[-1].function for each in self.main_stacks if each.frames]
        return bool(outermost) and set(outermost) <= {"_shutdown", "_exit_function"}

    @property
    def step_counts(self) -> str:
        return step_counts(step for each in self.stalls for step in each.steps)

    @property
    def has_stepped(self) -> bool:
        return any(steps for each in self.stalls for _, steps in each.steps)

    def is_in(self, key: AttemptKey, run: int | None) -> bool:
        return (self.first.attempt, self.first.element, self.first.run) == (*key, run)

    def hosts_of(self, stack: Stack) -> str:
        place = stack._replace(ranks=(), threads=0)
        hosts = [
            stall.host
            for stall in self.stalls
            if any(each._replace(ranks=(), threads=0) == place for each in stall.stacks)
        ]
        more = len(hosts) - _MOST_HOSTS
        return ", ".join(hosts[:_MOST_HOSTS]) + (f" and {more} more" if more > 0 else "")


def _simultaneous(stalls: list[Stall]) -> Iterator[tuple[Stall, ...]]:
    together: list[Stall] = []
    for stall in sorted(stalls, key=lambda each: each.since):
        if together and stall.since > together[0].until:
            yield tuple(together)
            together = []
        together.append(stall)
    yield tuple(together)


def find_hangs(job: JobRecords) -> list[Hang]:
    """Return the hangs in order, and the stall that a running job is in."""
    by_training = defaultdict(list)
    for stall in job.stalls:
        by_training[stall.attempt, stall.element, stall.run].append(stall)
    found = []
    for (attempt, element, run), stalls in by_training.items():
        status = None if run is None else job.runs.get(run)
        for together in _simultaneous(stalls):
            hang = Hang(together, False, False)
            if status:
                replaced = status.started > hang.since + 2
                well, running = status.state == "succeeded", status.state == "running"
                running &= job.state == "RUNNING"
            else:
                replaced = any(key[0] > attempt for key in job.attempts if key[1] == element)
                well, running = job.state in ("COMPLETED", "ENDED"), job.state == "RUNNING"
            ended = job.attempts.get((attempt, element), (0, hang.until))[1]
            went_on = running or ended - hang.until > CRASHING_SECONDS
            over = (went_on and any(each.recovered for each in together)) or (well and not replaced)
            long = all(each.is_long for each in together)
            certain = bool(hang.action) or (long and not over and (replaced or not running))
            if certain or (running and not (over or replaced)):
                found.append(Hang(together, not (over or replaced), certain))
    return sorted(found, key=lambda each: each.since)


def place_of(stack: Stack) -> str:
    """Return a phrase that says where a thread is, in the user's own code and at the bottom."""
    if not stack.frames:
        return "outside Python code"
    innermost, own = stack.frames[0], stack.own_frame
    text = f"in {innermost.function} ({innermost.file.rpartition('/')[2]}:{innermost.line})"
    if own:
        line = f"{own.file}:{own.line}" + (f", `{stack.own_source}`" if stack.own_source else "")
        text = f"at {line}" + ("" if own == innermost else f", {text}")
    return text + (f", waiting for {stack.waits_for}" if stack.waits_for else "")


def headline(job: JobRecords, hang: Hang) -> str:
    run, idle = hang.first.run, format_time(hang.seconds)
    began = job.attempts.get((hang.first.attempt, hang.first.element), (hang.since, 0))[0]
    whose = "the job" if run is None else f"run {run}"
    until = ", until its time limit" if hang.is_final and job.state == "TIMEOUT" else ""
    if hang.is_at_exit:
        after = format_time(max(0, hang.since - began))
        return f"The training ended after {after}, and {whose} then sat idle for {idle}{until}."
    if not hang.has_stepped:
        return f"{whose.capitalize()} never took a step, and sat idle for {idle}{until}."
    who = "No rank took a step" if run is None else f"Run {run} took no step"
    return f"{who} for {idle}{until}." + ("" if hang.is_final else " It went on later.")


def evidence(hang: Hang) -> Iterator[tuple[str, str]]:
    if hang.has_stepped:
        yield "Progress", hang.step_counts
    odd, stacks = hang.odd_one, hang.stacks
    # A launcher only waits for its ranks, so processes without a line of the user's are left out.
    shown = [each for each in stacks if each.role != "process" or each.own_frame] or stacks
    for stack in sorted(shown, key=lambda each: each != odd)[:_MOST_STACKS]:
        mark = ", the odd one out," if stack == odd else ""
        yield "Stuck", f"{stack.who} on {hang.hosts_of(stack)}{mark} {place_of(stack)}"
    if len(shown) > _MOST_STACKS:
        yield "Stuck", f"{len(shown) - _MOST_STACKS} more stacks are in the log and in --json"
    if reason := next((each.unread for each in hang.stalls if each.unread), None):
        yield "Stuck", f"some stacks could not be read: {reason}"


def _is_in_collective(stack: Stack) -> bool:
    places = "/torch/distributed/", "/torch/nn/parallel/", "/torch/autograd/"
    return any(place in frame.file for frame in stack.frames[:1] for place in places)


def fix(hang: Hang) -> str:
    stacks = hang.main_stacks
    files = {frame.file.rpartition("/")[2] for each in stacks for frame in each.frames}
    if lock := next((each.waits_for for each in stacks if each.waits_for), None):
        return f"Delete {lock}, unless another job is compiling. A killed job leaves it behind."
    if hang.is_at_exit:
        return (
            "Python waits at exit for a thread or a process that never ends. Close it at the end "
            "of the script, or start it with daemon=True."
        )
    if "dataloader.py" in files:
        return "A rank waits for a batch that never comes. Look at where its loader is stuck."
    is_uneven = len({steps for each in hang.stalls for _, steps in each.steps}) > 1
    even_out = "every rank the same number of batches, or use DDP's `join()`."
    # The others are often one step ahead of a stuck rank, so the counts alone prove nothing.
    if (odd := hang.odd_one) and not (is_uneven and _is_in_collective(odd)):
        text = f"Look at where {odd.who} is stuck, since the other ranks probably wait for it."
        return f"{text} If it has run out of batches, give {even_out}" if is_uneven else text
    if is_uneven:
        return (
            "The ranks took different numbers of steps, so some wait for a collective that the "
            f"others never join. Give {even_out}"
        )
    return "Look at the line where it is stuck. The job's log has the whole stacks."


def as_json(hang: Hang) -> dict[str, Any]:
    odd = hang.odd_one
    return {
        "attempt": hang.first.attempt,
        "run": hang.first.run,
        "seconds": round(hang.seconds, 1),
        "action": hang.action,
        "went_on": not hang.is_final,
        "steps": [step._asdict() for each in hang.stalls for step in each.steps],
        "stacks": [
            {
                "who": stack.who,
                "ranks": list(stack.ranks),
                "odd_one_out": stack == odd,
                "own_line": f"{own.file}:{own.line}" if (own := stack.own_frame) else None,
                "frames": [frame.text for frame in stack.frames],
            }
            for stack in hang.stacks
        ],
    }
