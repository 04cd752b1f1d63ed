"""`workers`: slow storage with 2 workers hard-coded, and a training that is already fed.

An epoch has 120 steps, and the number of workers changes only between epochs.
"""

import json
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from harness import ENV, HPCFIT, compare, target

TRAINING = """
import json, sys, time, torch
workers, wait, step, since, until = map(float, sys.argv[1:])

class Storage:
    def __len__(self):
        return 8 * 120
    def __getitem__(self, index):
        time.sleep(wait)
        return torch.ones(3, 32, 32)

began, times = time.perf_counter(), []
loader = torch.utils.data.DataLoader(Storage(), 8, shuffle=True, num_workers=int(workers))
for batch in (batch for epoch in range(1000) for batch in loader):
    time.sleep(step)
    if (now := time.perf_counter() - began) > until:
        break
    if now > since:
        times.append(now)
print(json.dumps((len(times) - 1) / (times[-1] - times[0])))
"""
PYTHON, BOOST = [sys.executable], [*HPCFIT, "run", "--boost=all", "--"]


def steps_a_second(folder: str, starter: list[str], *arguments: float) -> float:
    command = [*starter, "train.py", *map(str, arguments)]
    done = subprocess.run(command, cwd=folder, env=ENV, capture_output=True, check=True)
    return json.loads(done.stdout)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "train.py").write_text(TRAINING)
        rate = partial(steps_a_second, folder)
        slow = (0.008, 0.008, 9, 13)
        variants = {f"python, {n} workers": partial(rate, PYTHON, n, *slow) for n in (2, 10, 16)}
        variants["boost"] = partial(rate, BOOST, 2, *slow)
        rates = compare("Slow storage, steps a second from 9 to 13 s", variants, 3)
        target("of the best fixed count", rates.pop("boost") / max(rates.values()), least=0.9)

        fed = (2, 0, 0.02, 1, 6)
        variants = {"python": partial(rate, PYTHON, *fed), "boost": partial(rate, BOOST, *fed)}
        rates = compare("Fed, with a step of 20 ms, steps a second", variants, 3)
        target("times python", rates["boost"] / rates["python"], least=0.98)
