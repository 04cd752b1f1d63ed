"""The runtime inside real trainings, under `hpcfit run`."""

import json
import os
import subprocess
import sys
import venv
from pathlib import Path

import pytest
from support import EXAMPLES, PROBE, hpcfit, seen, write

two_cores = pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two CPUs")


def test_a_script_runs_as_under_python_in_an_environment_without_hpcfit():
    venv.create("bare")
    write("site/sitecustomize.py", "import builtins\nbuiltins.site_ran = 'yes'\n")
    write(
        "src/train.py",
        "import sys, sitecustomize\n"
        "print(__name__, __file__, sys.argv, sys.path[0], site_ran, sitecustomize.__file__)\n"
        "def fail():\n    raise KeyError(input())\nfail()\n",
    )
    env = {"PYTHONPATH": os.path.abspath("site")}
    command = ["bare/bin/python", "src/train.py", "a b"]
    plain = subprocess.run(command, env=env, input="typed", capture_output=True, text=True)
    fitted = hpcfit("run", "--no-monitor", "--", *command, env=env, input="typed", expect=1)
    assert fitted.stdout == plain.stdout != ""
    assert plain.stderr in fitted.stderr
    assert "rank 0: host" in fitted.stderr

    code = "import hpcfit, sys; print(hpcfit.loader_kwargs()); sys.exit(7)"
    done = hpcfit("run", "--workers", "3", "--", "bare/bin/python", "-c", code, expect=1)
    assert "'num_workers': 3" in done.stdout
    assert "exit status 7" in done.stderr


def test_limits_replace_what_was_inherited_and_the_jobs_env_wins():
    write("job.yaml", "threads_per_worker: 2\nenv: {BLIS_NUM_THREADS: 5, JOINED: '$A:{threads}'}")
    inherited = {"OPENBLAS_NUM_THREADS": "48", "OMP_PROC_BIND": "true", "A": "a b", "RANK": "9"}
    hpcfit("run", "job.yaml", "--", PROBE, env=inherited)
    env = seen()[0]["env"]
    assert (env["OPENBLAS_NUM_THREADS"], env["BLIS_NUM_THREADS"]) == ("2", "5")
    assert (env["JOINED"], env["RANK"]) == ("a b:2", "0")
    assert "OMP_PROC_BIND" not in env


@pytest.mark.parametrize(
    "command", [["grep", "allowed_list", "/proc/self/status"], ["python", "-I"]]
)
def test_programs_that_load_no_sitecustomize_are_pinned_too(command):
    code = "print([l for l in open('/proc/self/status') if 'Cpus_allowed_list' in l][0])"
    done = hpcfit("run", "--cores-per-process", "1", "--", *command, input=code)
    pinned = done.stderr.split("CPUs ")[1].split(", ")[0]
    assert f"Cpus_allowed_list:\t{pinned}\n" in done.stdout
    assert len(pinned.replace("-", ",").split(",")) <= 2


@pytest.mark.torch
def test_the_example_trains():
    lines = hpcfit("run", "--", EXAMPLES / "train.py", "--samples", "1024").stdout.splitlines()
    losses = [float(line.split()[3]) for line in lines]
    assert losses[-1] < losses[0] / 2


LOADERS = """
import json, os
from threadpoolctl import threadpool_info
from torch.utils.data import DataLoader, Dataset, IterableDataset, get_worker_info

class Facts(Dataset):
    def __len__(self): return 1
    def __getitem__(self, index):
        blas = [p["num_threads"] for p in threadpool_info() if p["user_api"] == "blas"]
        info, cpus = get_worker_info(), len(os.sched_getaffinity(0))
        return [info and info.num_workers, os.environ.get("INIT"), blas, cpus]

class Stream(IterableDataset):
    def __iter__(self): return iter(range(10))

class Own(DataLoader):
    def __init__(self, dataset): super().__init__(dataset, None, False, None, None, 3)

def init(worker): os.environ["INIT"] = "ran"

if __name__ == "__main__":
    found = {"cpus": len(os.sched_getaffinity(0))}
    for method in ("fork", "spawn", "forkserver"):
        options = dict(num_workers=2, worker_init_fn=init, multiprocessing_context=method)
        [found[method]] = DataLoader(Facts(), None, **options)
    [found["positional"]] = Own(Facts())
    [found["none"]] = DataLoader(Facts(), None)
    found["stream"] = len(list(DataLoader(Stream(), num_workers=1)))
    print(json.dumps(found))
"""


@pytest.mark.torch
def test_override_workers_under_every_start_method():
    options = ["--override-workers", "--workers", "4", "--cores-per-process", "1"]
    done = hpcfit("run", *options, "--", write("train.py", LOADERS))
    found = json.loads(done.stdout)
    for method in ("fork", "spawn", "forkserver"):
        assert found[method] == [4, "ran", [1], found["cpus"]]
    assert (found["positional"][0], found["none"][0], found["stream"]) == (4, None, 10)
    assert "gave a DataLoader 4 workers instead of 2" in done.stderr
    assert done.stderr.count("rank 0: host") == 1


CARELESS = """
import os, torch
from torch.utils.data import DataLoader
torch.multiprocessing.set_start_method("fork", force=True)
list(DataLoader(range(4), num_workers=0))
list(zip(DataLoader(range(40), num_workers=1), DataLoader(range(40), num_workers=1)))
print(sorted(os.sched_getaffinity(0)))
"""


@two_cores
@pytest.mark.torch
def test_ranks_get_their_own_cpus_and_carelessness_is_warned_of():
    options = ["--processes-per-node", "2", "--cores-per-process", "1", "--workers", "1"]
    done = hpcfit("run", *options, "--", write("train.py", CARELESS))
    first, second = (set(json.loads(f"[{each}")) for each in done.stdout.split("[")[1:])
    assert not first & second
    assert done.stderr.count("a DataLoader has 0 workers, and the plan has 1") == 1
    assert "1 + 1 workers at once on 1 core" in done.stderr
    assert done.stderr.count("2 ranks run without a process group") == 1


@two_cores
@pytest.mark.torch
def test_a_mask_that_shrinks_on_import_is_warned_of():
    write("job.yaml", "env: {OMP_PROC_BIND: true}")
    done = hpcfit("run", "job.yaml", "--", "python", "-c", "import torch")
    assert "on `import torch`" in done.stderr


SPAWNER = """
import os, torch.distributed as dist, torch.multiprocessing as mp, hpcfit
from torch.utils.data import DataLoader

def main(rank):
    dist.init_process_group("gloo", rank=rank, world_size=2)
    train, validate = (DataLoader(range(30), **hpcfit.loader_kwargs()) for _ in range(2))
    list(train), list(validate), list(train)
    open(f"cpus{rank}", "w").write(" ".join(map(str, os.sched_getaffinity(0))))
    dist.barrier()

if __name__ == "__main__":
    mp.spawn(main, nprocs=2)
"""


@two_cores
@pytest.mark.torch
def test_ranks_that_a_program_spawns_are_pinned_and_a_sound_script_gets_no_warning():
    options = "--launcher none --processes-per-node 2 --cores-per-process 1 --workers 1".split()
    done = hpcfit("run", *options, "--", write("train.py", SPAWNER))
    first, second = (set(Path(f"cpus{rank}").read_text().split()) for rank in (0, 1))
    assert not first & second
    assert "hpcfit: warning" not in done.stderr


def test_a_rank_starts_without_what_only_its_records_or_the_monitor_need():
    code = (
        "import sys, hpcfit.runtime.monitor.listener, hpcfit.runtime.integrations.phases;"
        "print(*sys.modules)"
    )
    loaded = set(hpcfit("run", "--", "python", "-c", code).stdout.split())
    assert "hpcfit.runtime.monitor.progress" in loaded
    assert not loaded & {"zlib", "hpcfit.node_memory", "hpcfit.records.measurements"}


def test_the_helpers_work_outside_a_job_and_load_little():
    code = (
        "import os, sys, hpcfit; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]);"
        "print(hpcfit.loader_kwargs(), hpcfit.dali_kwargs(), hpcfit.should_stop());"
        "hpcfit.requeue(); assert not {'pydantic', 'torch', 'yaml'} & sys.modules.keys()"
    )
    env = {**os.environ, "RANK": "3", "WORLD_SIZE": "8"}
    printed = subprocess.check_output([sys.executable, "-c", code], env=env, text=True)
    assert printed == (
        "{'num_workers': 0, 'pin_memory': False, 'persistent_workers': False} "
        "{'num_threads': 1, 'device_id': None, 'shard_id': 3, 'num_shards': 8} False\n"
    )
