"""With `decode`, kills, a full /dev/shm and a memory limit lose no job and leave nothing."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from boost.jobs import boost_lines, script, storing_everything, told
from support import alive, eventually, hpcfit, lab_node, text_of, write

from hpcfit.core import proc
from hpcfit.core.cgroups import cgroup_folders
from hpcfit.core.units import MIB

# `read(n)` decodes 12 MB that differ for each n, and checks them.
LARGE_IMAGES = """
    import functools, io, shutil, signal, subprocess, sys, time
    from PIL import Image

    @functools.cache
    def file(n):
        image = Image.new("RGBA", (2000, 1500), (n, 1, 2, 3))
        image.save(out := io.BytesIO(), "PNG", compress_level=1)
        return out.getvalue()

    def read(n):
        assert Image.open(io.BytesIO(file(n))).getcolors() == [(3_000_000, (n, 1, 2, 3))]

    def epoch(files):
        for n in range(files):
            read(n)
        tell()

    from hpcfit.node_memory import budget
    from hpcfit.node_memory.store import guard
"""


def command(text, *arguments):
    write("job.yaml", "{memory_per_process: 50M, workers: 0}")
    file = script(LARGE_IMAGES, text)
    return [
        sys.executable,
        "-m",
        "hpcfit",
        "run",
        "job.yaml",
        "--boost=decode",
        "--",
        file,
        *arguments,
    ]


def run(text, *arguments, before=(), expect=0):
    env = os.environ | storing_everything()
    words = [*before, *command(text, *arguments)]
    done = subprocess.run(words, env=env, capture_output=True, text=True)
    assert done.returncode == expect, done.stderr
    return done


def guards(folder):
    """The processes that watch a job's store."""
    pids = [pid for pid in proc.parents() if alive(pid)]
    return [pid for pid in pids if proc.command_line(pid)[-1] == f"{folder}/decoded-v2"]


def assert_nothing_is_left(found):
    assert found["stored_bytes"]
    eventually(lambda: not (Path(found["folder"]).exists() or guards(found["folder"])))


HOLDING = """
    epoch(2)
    while not os.path.exists("go"):
        read(0)
        time.sleep(0.1)
    epoch(3)
"""


@pytest.fixture
def holding():
    """A running `hpcfit run`, and what its training has told once the store is in use."""
    with open("out", "w") as out:
        job = subprocess.Popen(command(HOLDING), env=os.environ | storing_everything(), stdout=out)
    try:
        yield job, eventually(lambda: told(text_of("out")))[0]
    finally:
        Path("go").touch()
        job.wait()


@pytest.mark.parametrize(
    ("whom", "how"),
    [("rank", signal.SIGKILL), ("hpcfit", signal.SIGTERM), ("hpcfit", signal.SIGKILL)],
)
def test_nothing_is_left_after_a_kill(holding, whom, how):
    job, found = holding
    assert eventually(lambda: guards(found["folder"]))
    os.kill(found["pid"] if whom == "rank" else job.pid, how)
    assert job.wait()
    assert_nothing_is_left(found)


def test_a_killed_guard_is_replaced(holding):
    job, found = holding
    first = eventually(lambda: guards(found["folder"]))[0]
    os.kill(first, signal.SIGKILL)
    eventually(lambda: set(guards(found["folder"])) - {first})
    Path("go").touch()
    assert job.wait() == 0
    assert_nothing_is_left(found)


def test_a_worker_that_is_killed_in_mid_record_harms_nobody():
    done = run("""
        epoch(1)
        if not (worker := os.fork()):
            signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
            import resource
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            resource.setrlimit(resource.RLIMIT_FSIZE, (18_000_000, 18_000_000))
            read(1)
            os._exit(0)
        assert os.WTERMSIG(os.waitpid(worker, 0)[1]) == signal.SIGXFSZ
        epoch(3), epoch(3)
    """)
    assert [(each["entries"], each["hits"]) for each in told(done.stdout)] == [
        (1, 0),
        (3, 1),
        (3, 4),
    ]


def test_a_cancelled_job_leaves_nothing_on_its_nodes(slurm):
    options = "--boost=decode", "--launcher", "srun", "--nodes", 2, "--gpus-per-node", 2
    file = script(LARGE_IMAGES, HOLDING)
    done = hpcfit("submit", lab_node(), *options, "--", file, env=storing_everything())
    log = f"script-{done.stdout.strip()}.out"
    eventually(lambda: len(told(text_of(log))) == 4)
    ranks = told(text_of(log))
    assert len({rank["folder"] for rank in ranks}) == 2 and len(boost_lines(text_of(log))) == 1
    slurm("scancel", done.stdout.strip())
    assert slurm.wait(done.stdout.strip()) == "CANCELLED"
    for folder in {rank["folder"] for rank in ranks}:
        assert_nothing_is_left(max((r for r in ranks if r["folder"] == folder), key=stored))


def stored(found):
    return found["stored_bytes"]


@pytest.fixture
def small_shm():
    """The words that start a command with a /dev/shm of its own, of 520 MB."""
    mount = 'mount -t tmpfs -o size=520m tmpfs /dev/shm && exec "$@"'
    words = ["unshare", "--mount", "sh", "-c", mount, "sh"]
    if subprocess.run([*words, "true"], capture_output=True).returncode:
        pytest.skip("mounting needs root")
    return words


def test_a_full_dev_shm_loses_no_job(small_shm):
    filling = """
        from hpcfit.runtime.boost.decode import statistics
        epoch(16)
        with open("/dev/shm/batches", "wb", buffering=0) as batches:
            # Until the store is gone, and nothing is left of /dev/shm.
            while True:
                try:
                    batches.write(bytes(1 << 20))
                except OSError:
                    if not statistics(os.environ["_HPCFIT_NODE_DIR"]).stored_bytes:
                        if not shutil.disk_usage("/dev/shm").free:
                            break
                    time.sleep(0.05)
            time.sleep(1)  # A reader looks at the store's state once a second.
            epoch(16)
    """
    done = run(filling, before=small_shm)
    first, second = told(done.stdout)
    assert first["full"] and 8 <= first["entries"] <= 12 and not first["given_back_bytes"]
    assert second["given_back_bytes"] == first["stored_bytes"] and not second["hits"]
    assert done.stderr.count("needs the rest of /dev/shm") == done.stderr.count("gave back") == 1


def test_a_filesystem_that_fills_in_mid_record(small_shm):
    shrinking = """
        subprocess.run(["mount", "-o", "remount,size=30m", "/dev/shm"], check=True)
        # As if the room had been there a moment ago.
        budget.headrooms = lambda *_: [budget.Headroom("", 1 << 40, 0)]
        guard.start_unless_running = lambda folder: None
        epoch(4), epoch(4)
        assert shutil.disk_usage("/dev/shm").used < 25_000_000
    """
    done = run(shrinking, before=small_shm)
    last = told(done.stdout)[-1]
    assert (last["entries"], last["hits"]) == (2, 2)
    assert done.stderr.count("No space left on device") == 1


@pytest.fixture
def memory_limit():
    """The words that start a command in a cgroup of 1,500 MB, below this process's own."""
    group = Path(next(iter(cgroup_folders("memory")), "/proc"), f"hpcfit-test-{os.getpid()}")
    try:
        group.mkdir()
    except OSError:
        pytest.skip("making a cgroup needs root")
    try:
        limits = [
            each for each in ("memory.limit_in_bytes", "memory.max") if (group / each).exists()
        ]
        if not limits:
            pytest.skip("this cgroup cannot have a memory limit below it")
        (group / limits[0]).write_text(str(1500 * MIB))
        yield ["sh", "-c", f'echo $$ >{group}/cgroup.procs && exec "$@"', "sh"]
    finally:
        eventually(lambda: not (group / "cgroup.procs").read_text())
        group.rmdir()


GROWING = """
    if sys.argv[1:]:
        guard.start_unless_running = lambda folder: None
    epoch(60)
    model = b"x" * (1200 << 20)  # In one call, while nobody reads.
    epoch(3)
"""


def test_memory_is_given_back_before_the_job_is_killed(memory_limit):
    done = run(GROWING, before=memory_limit)
    first, second = told(done.stdout)
    assert first["full"] and 400 * MIB < first["stored_bytes"] < 700 * MIB
    assert second["stored_bytes"] < 200 * MIB and second["given_back_bytes"]


def test_without_the_guard_that_job_is_killed(memory_limit):
    if proc.system_memory()["SwapTotal"]:
        pytest.skip("with swap, the limit kills nothing")
    done = run(GROWING, "unguarded", before=memory_limit, expect=1)
    assert "exit status 137" in done.stderr
    assert_nothing_is_left(*told(done.stdout))
