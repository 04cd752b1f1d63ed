"""`hpcfit detect` on the saved output of a large cluster: time and memory must grow linearly."""

import json
import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from harness import ENV, HPCFIT, compare, target

SIZES = (10_000, 40_000)


def scontrol_text(nodes: int) -> str:
    return "".join(
        f"NodeName=n{index} Arch=x86_64 CoresPerSocket=24\n"
        "   CPUAlloc=4 CPUEfctv=48 CPUTot=48 CPULoad=0.10\n"
        "   AvailableFeatures=ib,avx512\n   ActiveFeatures=ib,avx512\n   Gres=gpu:h100:4(S:0-1)\n"
        f"   NodeAddr=n{index} NodeHostName=n{index} Version=24.11.5\n   OS=Linux 6.1.0 #1 SMP\n"
        f"   RealMemory={500000 + index % 9} AllocMem=0 FreeMem=400000 Sockets=2 Boards=1\n"
        "   State=MIXED ThreadsPerCore=1 TmpDisk=0 Weight=1 Owner=N/A MCS_label=N/A\n"
        "   Partitions=gpu\n   BootTime=2025-01-01T00:00:00 SlurmdStartTime=2025-01-01T00:01:00\n"
        "   CfgTRES=cpu=48,mem=500000M,billing=48,gres/gpu=4\n   AllocTRES=cpu=4\n\n"
        for index in range(nodes)
    )


def scontrol_json(nodes: int) -> str:
    node = {"cpus": 48, "sockets": 2, "cores": 24, "threads": 1, "real_memory": 500000}
    node |= {f"unused_{index}": index for index in range(50)}  # As many keys as Slurm prints.
    return json.dumps({"nodes": [{"name": f"n{i}", **node} for i in range(nodes)]}, indent=2)


def slurm_conf(nodes: int) -> str:
    hosts = f"n[1-{nodes}]"
    return f"NodeName={hosts} CPUs=48 RealMemory=500000\nPartitionName=gpu Nodes={hosts}\n"


def detect(path: Path, expect: int = 0) -> tuple[float, float]:
    """Seconds, and peak memory in MiB."""
    start = time.perf_counter()
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen([*HPCFIT, "detect", path], env=ENV, **quiet)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode != expect:
        raise SystemExit(f"detect {path} exited with {process.returncode}")
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def write_apart(path: Path, output: Callable[[int], str], nodes: int) -> Path:
    """Write in a child, since a command inherits its parent's peak memory."""
    if not (child := os.fork()):
        path.write_text(output(nodes))
        os._exit(0)
    os.waitpid(child, 0)
    return path


def seconds(path: Path, expect: int = 0) -> float:
    return detect(path, expect)[0]


def main() -> None:
    growth = SIZES[1] / SIZES[0]
    with tempfile.TemporaryDirectory() as folder:
        for output in (scontrol_text, scontrol_json, slurm_conf):
            files = {f"{n:,} nodes": write_apart(Path(folder, str(n)), output, n) for n in SIZES}
            variants = {name: partial(seconds, path) for name, path in files.items()}
            small, large = compare(f"{output.__name__}, seconds", variants, repeats=3).values()
            least, most = (detect(path)[1] for path in files.values())
            target(f"seconds for {SIZES[0]:,} nodes", small, most=2)
            target(f"MiB for {SIZES[0]:,} nodes", least, most=300)
            target(f"growth in time for {growth:g}× the nodes", large / small, most=growth * 1.25)
            target(f"growth in memory for {growth:g}× the nodes", most / least, most=growth)
        endless = write_apart(Path(folder, "endless"), slurm_conf, 10**12)
        target("seconds to refuse 10^12 nodes", seconds(endless, expect=2), most=1)


if __name__ == "__main__":
    main()
