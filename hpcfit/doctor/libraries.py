"""The probe's answer as one row for each library that chooses its own code."""

import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

LEVELS = ("SSE", "AVX", "AVX2", "AVX-512")
AVX512 = 3
# For each level, this matches CPU flags, NumPy's feature groups, and OpenBLAS and BLIS kernels.
_NAMES = (
    r"s?sse|x86_v2|default|generic|prescott|katmai|core2|nehalem|penryn|dunnington|atom"
    r"|barcelona|opteron|bobcat|nano",
    r"avx|sandybridge|bulldozer|piledriver|steamroller",
    r"avx2|x86_v3|haswell|zen|excavator",
    r"avx-?512|avx10|\bamx|x86_v4|skylakex|cooperlake|sapphirerapids|skx|knl|zen[4-9]",
)


class Library(NamedTuple):
    name: str
    status: str = "ok"
    """`ok`, `missing` or `broken`."""
    owner: str | None = None
    """The package that loads it, for a BLAS or oneDNN."""
    version: str | None = None
    isa: str | None = None
    threads: int | None = None
    error: str | None = None
    uses: int | None = None
    """The level in use. `needs` and `offers` are the lowest and highest that the build supports."""
    needs: int | None = None
    offers: int | None = None

    @property
    def title(self) -> str:
        return f"{self.owner}'s {self.name}" if self.owner else self.name


def level(names: Iterable[str]) -> int | None:
    """Return the highest x86 level among these names, as an index in LEVELS."""
    text = " ".join(names).lower().replace("no avx", "default")
    return max((rank for rank, each in enumerate(_NAMES) if re.search(each, text)), default=None)


def cpu_level(answer: dict[str, Any]) -> int | None:
    # Libraries want the Skylake subset of AVX-512, and not the Xeon Phi's.
    known = ("sse2", "avx", "avx2", "avx512bw")
    return level(flag for flag in answer["flags"] if flag in known)


def libraries_in(answer: dict[str, Any]) -> list[Library]:
    x86 = cpu_level(answer) is not None
    rows, seen = [], set()
    for name, facts in answer["libraries"].items():
        rows.append(_row(name, None, facts, x86=x86))
        for part in [*facts.get("blas", ()), *_logged(facts["log"], own_mkl=name == "torch")]:
            if part["path"] not in seen:
                seen.add(part["path"])
                rows.append(_row(part["name"], name, part, x86=x86))
    return rows


def _row(name: str, owner: str | None, facts: dict[str, Any], *, x86: bool) -> Library:
    uses, needs, offers = (
        level(facts.get(key, ())) if x86 else None for key in ("uses", "needs", "offers")
    )
    isa = LEVELS[uses] if uses is not None else None
    if facts.get("uses") and not x86:
        isa = facts["uses"][-1]
    if "libjpeg_turbo" in facts:
        isa = "libjpeg-turbo" if facts["libjpeg_turbo"] else "plain libjpeg"
    return Library(
        name,
        facts.get("status", "ok"),
        owner,
        facts.get("version"),
        isa,
        facts.get("threads"),
        " ".join(facts.get("error", "").split())[:300] or None,
        uses,
        needs,
        offers,
    )


def _logged(lines: list[str], *, own_mkl: bool) -> Iterator[dict[str, Any]]:
    """Yield what oneDNN and MKL log. They are linked into torch, so only logs show them."""
    log = "\n".join(lines)

    def first(pattern: str) -> str | None:
        match = re.search(pattern, log)
        return match[1] if match else None

    if isa := first(r"cpu,isa:(.*)"):
        threads = first(r"nthr:(\d+)")
        yield {
            "name": "onednn",
            "path": "onednn",
            "version": first(r"oneDNN v([\d.]+)"),
            "uses": [isa],
            "threads": int(threads) if threads else None,
        }
    if banner := first(r"MKL_VERBOSE (.*Product build.*)"):
        threads = first(r"NThr:(\d+)")
        yield {
            "name": "mkl",
            "path": "torch's mkl" if own_mkl else "mkl",
            "version": first(r"MKL (\d+\.\d+)"),
            # On AMD CPUs, the banner names no instruction set.
            "uses": re.findall(r"AVX[\d-]*|SSE\d", banner),
            "threads": int(threads) if threads else None,
        }
