"""What a node's monitor records when a training stops making progress."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from hpcfit.core.cpulist import format_cpus
from hpcfit.core.units import format_time
from hpcfit.core.words import count
from hpcfit.records.formats import Format
from hpcfit.records.plan import HangAction

_MOST_COUNTS = 6
_LARGE_SHARE = 0.2
CRASHING_SECONDS = 45
"""Work that follows a stall this close to the job's end is the crash that ends it."""
_NEXT = {
    None: "The job is ending.",
    "report": "It is left running; `on_hang: stop` would end it.",
    "stop": "It is stopped.",
    "requeue": "It is started again.",
}


class Frame(NamedTuple):
    file: str
    line: int
    function: str

    @property
    def text(self) -> str:
        return f"{self.file}:{self.line} in {self.function}"


class Stack(NamedTuple):
    """Where one thread waits, or several that are all in the same place."""

    role: Literal["rank", "worker", "thread", "process"]
    name: str
    """The name of a thread, or the program of a process that belongs to no rank."""
    ranks: tuple[int, ...]
    """The ranks that these threads belong to."""
    threads: int
    frames: tuple[Frame, ...]
    """The innermost frame comes first."""
    own_frame: Frame | None = None
    """The innermost frame that is not in a library."""
    own_source: str = ""
    waits_for: str = ""
    """The path of a lock file, if the thread is known to wait for one."""

    @property
    def who(self) -> str:
        ranks = name_ranks(self.ranks)
        if self.role == "rank":
            return ranks
        if self.role == "process":
            return self.name if self.threads == 1 else f"{self.name} ({self.threads} times)"
        what = count(self.threads, "worker") if self.role == "worker" else f"thread {self.name}"
        return f"{what} of {ranks}" if ranks else what


class RankSteps(NamedTuple):
    rank: int
    steps: int
    """The training batches that it has received, including the one that it is working on."""


class Stall(NamedTuple):
    """A time in which a node's part of a training neither made progress nor did any other work."""

    host: str
    attempt: int
    element: int | None
    run: int | None
    started: float
    """When the job or the run began on this node."""
    since: float
    until: float
    timeout: float
    steps: tuple[RankSteps, ...]
    stacks: tuple[Stack, ...]
    unread: str = ""
    """Why some stacks could not be read."""
    action: HangAction | None = None
    """What was done once the stall had lasted for the timeout. Before that, it is None."""
    recovered: bool = False

    @property
    def is_long(self) -> bool:
        """Whether it counts as a hang if the job fails or is ended before the timeout."""
        least = min(self.timeout / 2, _LARGE_SHARE * (self.until - self.started))
        return self.until - self.since >= least


STALL = Format(Stall, version=1)


def name_ranks(ranks: Iterable[int]) -> str:
    """Return a phrase such as `rank 3` or `ranks 0-2,5`, or nothing for no ranks."""
    numbers = sorted(set(ranks))
    return f"rank{'s' * (len(numbers) > 1)} {format_cpus(numbers)}" if numbers else ""


def grouped(stacks: Iterable[Stack]) -> list[Stack]:
    """Merge equal stacks. Ranks come first, and among them the smallest group."""
    groups: dict[Stack, list[Stack]] = defaultdict(list)
    for stack in stacks:
        groups[stack._replace(ranks=(), threads=0)].append(stack)
    merged = (
        place._replace(
            ranks=tuple(sorted({rank for each in alike for rank in each.ranks})),
            threads=sum(each.threads for each in alike),
        )
        for place, alike in groups.items()
    )
    order = ("rank", "process", "worker", "thread")
    return sorted(merged, key=lambda each: (order.index(each.role), each.threads, each.ranks))


def step_counts(steps: Iterable[RankSteps]) -> str:
    """Return a sentence that says how far each rank has come."""
    by_count = defaultdict(list)
    for rank, taken in steps:
        by_count[taken].append(rank)
    if not any(by_count):
        return "It never took a step."
    parts = [
        f"{name_ranks(by_count[each])} took {count(each, 'step')}" for each in sorted(by_count)
    ]
    if len(parts) > _MOST_COUNTS:
        parts[_MOST_COUNTS - 1 : -1] = ["…"]
    return ", ".join(parts).capitalize() + "."


def _lines(stall: Stall) -> Iterator[str]:
    who = "no rank has made" if stall.run is None else f"run {stall.run} has made no"
    idle = f"{who} progress for {format_time(stall.until - stall.since)}"
    yield f"hpcfit: warning: {stall.host}: {idle}. {step_counts(stall.steps)} {_NEXT[stall.action]}"
    for stack in stall.stacks:
        lock = f", waiting for {stack.waits_for}" if stack.waits_for else ""
        yield f"hpcfit: the stack of {stack.who} on {stall.host}{lock}, innermost call last:"
        for frame in reversed(stack.frames):
            source = (
                f": {stack.own_source}" if frame == stack.own_frame and stack.own_source else ""
            )
            yield f"    {frame.text}{source}"
    if stall.unread:
        yield f"hpcfit: some stacks cannot be read: {stall.unread}"


def describe(stall: Stall) -> str:
    """Return the lines for the job's log."""
    return "".join(f"{line}\n" for line in _lines(stall))
