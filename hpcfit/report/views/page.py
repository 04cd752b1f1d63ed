"""The report as one HTML page that loads nothing and runs nothing."""

import shlex
from collections import defaultdict
from typing import NamedTuple

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from hpcfit.core.cpulist import parse_cpus
from hpcfit.core.units import format_time
from hpcfit.core.words import printable
from hpcfit.render.library import TEMPLATES
from hpcfit.report.ranks import RankSummary
from hpcfit.report.runs import as_cells
from hpcfit.report.summary import Report
from hpcfit.report.timing.budget import PARTS
from hpcfit.report.views.charts import charts
from hpcfit.report.views.lanes import lanes

_MOST_RUNS = 500
_MOST_HOSTS = 8
_MOST_RANKS = 16


class HostMap(NamedTuple):
    host: str
    cpus: list[int]
    masks: list[tuple[RankSummary, set[int]]]
    more: int


def _distinct_ranks(ranks: list[RankSummary], chosen: RankSummary | None) -> list[RankSummary]:
    """Return the ranks to draw. Of many packed runs that used the same CPUs, keep only one."""
    if len(ranks) <= _MOST_RANKS:
        return ranks
    masks: dict[tuple[str, str | None, int], RankSummary] = {}
    for rank in ranks:
        key = (rank.cpus, rank.gpu, rank.rank)
        if key not in masks or rank is chosen:
            masks[key] = rank
    return list(masks.values())


def _core_maps(report: Report) -> tuple[list[HostMap], int]:
    """Return the hosts' core maps, the judged rank's first, and the number of hosts left out."""
    chosen = report.chosen.rank
    by_host = defaultdict(list)
    for rank in report.job.ranks:
        by_host[rank.location.host].append(rank)
    hosts = sorted(by_host, key=lambda host: not (chosen and chosen.location.host == host))
    maps = []
    for host in hosts[:_MOST_HOSTS]:
        ranks = by_host[host]
        masks = [
            (rank, set(parse_cpus(rank.cpus)))
            for rank in _distinct_ranks(ranks, chosen)[:_MOST_RANKS]
        ]
        node = report.job.nodes.get(ranks[0].location)
        cpus = set(parse_cpus(node.cpus if node else "")).union(*(cpus for _, cpus in masks))
        maps.append(HostMap(host, sorted(cpus), masks, len(ranks) - len(masks)))
    return maps, len(hosts) - len(maps)


def as_html(report: Report) -> str:
    environment = Environment(
        loader=FileSystemLoader(TEMPLATES),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    maps, more_hosts = _core_maps(report)
    rank_lanes, more_lanes = lanes(report)
    return environment.get_template("report.html.j2").render(
        report=report,
        command=shlex.join(report.job.plan.command) if report.job.plan else "",
        charts=charts(report.chosen),
        parts=PARTS,
        lanes=rank_lanes,
        more_lanes=more_lanes,
        runs=as_cells(report.runs, _MOST_RUNS) if report.runs else [],
        maps=maps,
        more_hosts=more_hosts,
        format_time=format_time,
    )
