"""What the runtime gives an unchanged script, and what it costs."""

import json
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from harness import ENV, HPCFIT, compare, seconds, target

WORKLOADS = Path(__file__).parent / "workloads.py"
CORES = str(len(os.sched_getaffinity(0)))
STEPS = """
import time, torch.distributed as dist, hpcfit
dist.init_process_group("gloo")
spent = 0
for _ in range(1000):
    time.sleep(0.01)
    dist.barrier()  # as DDP's all-reduce lines the ranks up
    start = time.perf_counter()
    hpcfit.should_stop()
    spent += time.perf_counter() - start
print(f"{spent / 1000 / 0.01 * 100} ", end="")
"""


def output(*command: str | Path, **env: str) -> str:
    done = subprocess.run(command, env=ENV | env, capture_output=True, text=True, check=True)
    return done.stdout


def samples_a_second(*command: str | Path) -> float:
    return float(output(*command).split()[0])


def throughput(workload: str, least: float) -> None:
    command = ["python", WORKLOADS, workload, "--num-workers", CORES]
    variants = {
        "python": partial(samples_a_second, *command),
        "hpcfit run": partial(samples_a_second, *HPCFIT, "run", "--", *command),
    }
    rates = compare(f"{workload}, {CORES} workers, samples/s", variants)
    target("hpcfit run / python", rates["hpcfit run"] / rates["python"], least=least)


def start_up() -> None:
    show = "import json, os; print(json.dumps(dict(os.environ)))"
    job = json.loads(output(*HPCFIT, "run", "--", "python", "-c", show))
    del job["_HPCFIT_PINNED"], job["_HPCFIT_CPUS"]
    # The hooks that wait for torch load with it, so their import is counted too.
    hooks = "import hpcfit.runtime.integrations.torch.loader, hpcfit.runtime.monitor.listener"
    variants = {
        "python": lambda: 1000 * seconds(sys.executable, "-c", "pass"),
        "a rank": lambda: 1000 * seconds(sys.executable, "-c", hooks, env=job),
    }
    took = compare("A rank's start, ms", variants, repeats=31)
    target("added, ms", took["a rank"] - took["python"], most=50)


def stopping() -> None:
    Path("steps.py").write_text(STEPS)
    torchrun = "-m torch.distributed.run --standalone --local-addr=127.0.0.1 --nproc-per-node=2"

    def share() -> float:
        printed = output(sys.executable, *torchrun.split(), "steps.py", _HPCFIT_STOP="stop")
        return max(map(float, printed.split()))

    cost = compare("should_stop() on 2 ranks, % of a 10 ms step", {"slower rank": share}, 3)
    target("cost, %", cost["slower rank"], most=1)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        start_up()
        stopping()
        throughput("blas", least=3)
        throughput("jpeg", least=1)


if __name__ == "__main__":
    main()
