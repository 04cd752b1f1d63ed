"""The node's monitor, on real processes. NVML is faked."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from report.made_jobs import MadeJob, report_json
from support import ROOT, eventually, write

from hpcfit.core.units import GIB, MIB
from hpcfit.records.measurements import NODE
from hpcfit.runtime.monitor.cpu import CpuSampler
from hpcfit.runtime.monitor.memory import MemorySampler, OomKills
from hpcfit.runtime.monitor.processes import JobProcesses

MONITOR = "from hpcfit.runtime.monitor.main import main; raise SystemExit(main())"
NVML = """
import os
from types import SimpleNamespace as Values

class NVMLError(Exception): pass
def nvmlInit(): pass
def nvmlDeviceGetCount(): return 4
def nvmlDeviceGetHandleByIndex(index): return index
def nvmlDeviceGetUUID(handle): return f"GPU-{handle}abcdef"
def nvmlDeviceGetHandleByUUID(uuid): return 9
def nvmlDeviceGetMemoryInfo(handle): return Values(total=80 << 30, used=handle << 30)
def nvmlDeviceGetUtilizationRates(handle):
    if handle == 9:
        raise NVMLError("Not Supported")
    return Values(gpu=10 * handle)
def nvmlDeviceGetComputeRunningProcesses(handle):
    return [Values(pid=int(os.environ["TASK"])), *[Values(pid=1)] * (handle == 1)]
"""


@pytest.fixture
def start():
    """Start Python programs, which are killed with their children after the test."""
    started = []

    def start_program(code, *options, task=False, **keys):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = [sys.executable, *options, "-c", code]
        started.append(subprocess.Popen(command, start_new_session=True, **pipes, **keys))
        if task:
            write(f"node/pid.{started[-1].pid}", "")
        return started[-1]

    yield start_program
    for process in started:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
        process.communicate()


def environment(job, **more):
    plan = str(job.folder / "plan.json")
    own = {"_HPCFIT_PLAN_FILE": plan, "_HPCFIT_NODE_DIR": "node", "HPCFIT_JOB_DIR": str(job.folder)}
    return {**os.environ, **own, **more}


def node_record(job):
    files = list(job.folder.glob("records/node.*.json"))
    return NODE.read(files[0]) if files else None


def test_it_lets_go_of_its_output_survives_warnings_and_ends_with_the_last_task(start):
    job, first = MadeJob(), start("input()", task=True)
    monitor = start(MONITOR, env=environment(job, SLURMD_NODENAME="a/b", SLURM_RESTART_COUNT="2"))
    assert monitor.stdout.read() == monitor.stderr.read() == b""
    second = start("input()", task=True)
    monitor.send_signal(signal.SIGUSR1)
    monitor.send_signal(signal.SIGINT)
    for task in (first, second):
        saved = eventually(lambda: node_record(job)).saved
        eventually(lambda: node_record(job).saved > saved)  # noqa: B023
        assert monitor.poll() is None
        task.kill()  # Nobody waits for it, so it stays as a zombie.
    assert monitor.wait(60) == 0
    assert (node_record(job).ended, node_record(job).location) == (True, ("a/b", 2, None))


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_its_record_is_readable_after_a_signal(start, number):
    job = MadeJob()
    start("input()", task=True)
    monitor = start(MONITOR, env=environment(job))
    eventually(lambda: node_record(job))
    monitor.send_signal(number)
    monitor.wait(60)
    assert node_record(job).ended == (number == signal.SIGTERM)
    assert list(report_json()["notes"]) == ["no-dataloader"]


def test_without_psutil_it_says_so_in_one_line(start):
    monitor = start(MONITOR, "-S", env=environment(MadeJob(), PYTHONPATH=str(ROOT)))
    (line,) = monitor.communicate()[1].decode().splitlines()
    assert monitor.returncode == 0 and "no psutil" in line


def test_only_the_jobs_gpus_are_sampled(start):
    job, task = MadeJob(gpus_per_node=4), start("input()", task=True)
    write("fake/pynvml.py", NVML)
    devices = "3,GPU-2abc,1,MIG-77,0"
    more = {"PYTHONPATH": "fake", "CUDA_VISIBLE_DEVICES": devices, "TASK": str(task.pid)}
    start(MONITOR, env=environment(job, **more))
    eventually(lambda: node_record(job) and node_record(job).timeline.total("gpu0_sampled_seconds"))
    record = node_record(job)
    total = record.timeline.total
    assert [gpu.device for gpu in record.gpus] == devices.split(",")[:4]
    loads = [total(f"gpu{gpu}_busy_seconds") / total("gpu0_sampled_seconds") for gpu in range(3)]
    assert loads == pytest.approx([0.3, 0.2, 0.1], abs=0.01)
    assert total("gpu3_sampled_seconds") == 0
    assert [total(f"peak_gpu{gpu}_bytes") / GIB for gpu in range(4)] == [3, 2, 1, 9]
    assert [total(f"gpu{gpu}_shared_seconds") > 0 for gpu in range(3)] == [False, False, True]


@pytest.mark.parametrize("listed", [True, False])
def test_ended_children_count_and_neighbours_do_not(start, listed):
    burn = "import time\nwhile time.process_time() < 0.3: pass"
    parent = f"import subprocess, sys\ninput()\nsubprocess.run([sys.executable, '-c', {burn!r}])"
    task = start(f"print(flush=True)\n{parent}\nprint(flush=True)\ninput()", task=True)
    task.stdout.readline()
    job = JobProcesses("node")
    job.listed &= listed
    assert job.alive()
    use = CpuSampler(job)
    use.sample(0)
    start(burn.replace("0.3", "0.6")).wait()
    os.write(task.stdin.fileno(), b"\n")
    task.stdout.readline()
    use.sample(1)
    assert 0.25 < use.totals["cpu_seconds"] < 0.55 < use.totals["others_cpu_seconds"] + 0.1


@pytest.mark.parametrize(("sizes", "grows"), [([20] * 5, True), ([0, 100, 0, 0, 0], False)])
def test_a_worker_that_keeps_growing(start, sizes, grows):
    worker = "kept = []\nwhile True: kept.append(b'x' * (int(input()) << 20)); print(flush=True)"
    task = start(f"import os\nif os.fork(): os.wait()\n{worker}", task=True)
    eventually(psutil.Process(task.pid).children)
    job = JobProcesses("node")
    assert job.alive() and [member.worker for member in job.refresh()] == [False, True]
    use = MemorySampler(job)
    use.sample(0)
    for minute, size in enumerate(sizes, 1):
        os.write(task.stdin.fileno(), b"%d\n" % size)
        task.stdout.readline()
        use.sample(60 * minute)
    assert 100 * MIB < use.levels()["peak_memory_bytes"] < 140 * MIB
    growth = use.growth
    assert bool(growth) == grows
    assert not grows or growth.to_bytes - growth.from_bytes == pytest.approx(80 * MIB, 0.1)


@pytest.mark.parametrize(
    ("line", "file", "counted"),
    [
        ("0::/slurm/job_7/step_0/user/task_0", "slurm/job_7/step_0/user/task_0/memory.events", 1),
        ("4:memory:/slurm/job_7/step_0", "memory/slurm/job_7/step_0/memory.oom_control", 1),
        ("0::/user.slice", "user.slice/memory.events", 0),
    ],
)
def test_oom_kills_count_only_in_the_jobs_own_group(line, file, counted):
    write("proc/self/cgroup", line)
    events = write(f"sys/fs/cgroup/{file}", "oom_kill_disable 0\noom_kill 3\n")
    kills = OomKills(str(Path.cwd()))
    assert not kills.rose()
    events.write_text("oom_kill_disable 0\noom_kill 4\n")
    assert (kills.rose(), kills.count) == (counted, counted)


@pytest.mark.parametrize("name", ["job_123", "sEKNKTV3WPV500"])
def test_a_jobs_group_is_found_whatever_slurm_calls_it(name):
    job = f"system.slice/slurmstepd.scope/{name}"
    write("proc/self/cgroup", f"0::/{job}/step_0/user/task_0")
    write(f"sys/fs/cgroup/{job}/step_0/user/task_0/memory.events", "oom_kill 0")
    above, own = (write(f"sys/fs/cgroup/{job}{up}/memory.events", "") for up in ("/..", ""))
    kills = OomKills(str(Path.cwd()), level="job")
    above.write_text("oom_kill 1")
    assert not kills.rose()
    own.write_text("oom_kill 1")
    assert kills.rose()
