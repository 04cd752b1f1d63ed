"""Who fills a cache, with which random numbers, and what happens when that goes wrong."""

import os
import random
import shutil
import signal
import threading
from pathlib import Path

import numpy as np
import pytest
import threadpoolctl
from cache.forms import Made
from support import eventually

import hpcfit
from hpcfit.caching.fill import filling
from hpcfit.core.cpulist import format_cpus
from hpcfit.node_memory.budget import free_memory


@pytest.mark.parametrize("folder", [None, "kept"])
def test_processes_that_start_together_fill_it_once(scripts, folder):
    code = f"""
        touch(f"ready{{sys.argv[1]}}"), wait_for("ready0"), wait_for("ready1"), wait_for("ready2")
        slow = lambda index: time.sleep(0.003) or sample(index)
        cached = hpcfit.cache(Logged(100, slow), key="shared", folder={folder!r})
        assert stored(cached) == [sample(index) for index in range(100)]
    """
    for process in [scripts.start(code, number) for number in range(3)]:
        scripts.finish(process)
    assert scripts.fills(100) == 1


def test_a_pinned_rank_fills_on_all_of_the_jobs_cpus(scripts):
    cpus = sorted(os.sched_getaffinity(0))[:2]
    code = f"""
        os.sched_setaffinity(0, {cpus[:1]})
        def where(index):
            if forked():
                touch(f"filler{{os.getpid()}}")
                while sum(name.startswith("filler") for name in os.listdir()) < {len(cpus)}:
                    time.sleep(0.01)
                assert sorted(os.sched_getaffinity(0)) == {cpus}
        hpcfit.cache(Logged(9, where), key="where")
        print(sorted(os.sched_getaffinity(0)))
    """
    output, notes = scripts.run(code, env={"_HPCFIT_CPUS": format_cpus(cpus)})
    assert output == f"{cpus[:1]}\n"
    assert "warning" not in notes


@pytest.mark.parametrize("vendored", [True, False])
def test_fill_processes_limit_blas_with_the_jobs_threadpoolctl(scripts, vendored):
    os.makedirs("lib/vendor")
    if vendored:
        shutil.copy(threadpoolctl.__file__, "lib/vendor")
    code = """
        import numpy, threadpoolctl as real
        real.threadpool_limits(2)
        del sys.modules["threadpoolctl"]
        sys.path.remove(os.path.dirname(real.__file__))
        def note(index):
            if forked():
                touch(f"threads{real.threadpool_info()[0]['num_threads']}")
        hpcfit.cache(Logged(3, note), key="pools")
        assert "threadpoolctl" not in sys.modules
    """
    scripts.run(code, env={"_HPCFIT_LIB": os.path.abspath("lib")})
    assert [file.name for file in Path().glob("threads*")] == [f"threads{1 if vendored else 2}"]


def test_progress_reaches_the_log(scripts):
    code = (
        "hpcfit.cache(Logged(2, lambda i: wait_for('go') if i and forked() else None), key='slow')"
    )
    process = scripts.start(code, env={"_HPCFIT_CPUS": str(min(os.sched_getaffinity(0)))})
    assert "cache 'slow' [##########----------] 1/2" in process.stderr.readline()
    Path("go").touch()
    assert "2 samples" in scripts.finish(process)[1]


def test_the_budget_is_for_all_caches_and_the_rest_is_computed(node, monkeypatch, capfd):
    monkeypatch.setenv("_HPCFIT_CACHE_BYTES", "1000000")
    computed = []
    dataset = Made(60, lambda index: computed.append(index) or bytes([index]) * 10_000)
    first, second = (hpcfit.cache(dataset, key=key) for key in ("first", "second"))
    computed.clear()
    assert list(first) == list(second) == [bytes([index]) * 10_000 for index in range(60)]
    assert 21 <= len(computed) <= 23
    assert f"holds {60 - len(computed)} of 60 samples" in capfd.readouterr().err
    assert sum(file.stat().st_size for file in node.glob("cache/*")) <= 1_000_000


def test_a_chunk_that_fits_in_part_is_kept_in_part(monkeypatch):
    monkeypatch.setenv("_HPCFIT_CACHE_BYTES", "2500000")
    computed = []
    dataset = Made(4096, lambda index: computed.append(index) or bytes([index % 256]) * 2**20)
    cached = hpcfit.cache(dataset, key="large")
    computed.clear()
    assert all(cached[index] == bytes([index]) * 2**20 for index in range(12))
    assert len(computed) == 10


@pytest.mark.parametrize(
    ("group", "files"),
    [
        ("0::/job", {"job/memory.max": "9000", "job/memory.stat": "anon 1000\nshmem 500\nfile 7"}),
        (
            "4:memory:/job",
            {
                "memory/job/memory.limit_in_bytes": "9000",
                "memory/job/memory.stat": "total_rss 1000\ntotal_shmem 500\ntotal_cache 7000",
            },
        ),
    ],
)
def test_free_memory_heeds_the_cgroup(group, files, tmp_path):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    files |= {"proc/meminfo": "MemFree: 1 kB\nMemAvailable: 50 kB", "proc/self/cgroup": group}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert free_memory(str(tmp_path)) == 7500


def noise(index):
    return random.random(), np.random.random()


def test_draws_differ_and_leave_the_trainings_random_numbers_alone(monkeypatch):
    def train(**options):
        random.seed(1)
        np.random.seed(1)
        cached = hpcfit.cache(Made(20, noise), key="noise", epochs=3, **options)
        epochs = [cached.set_epoch(epoch) or list(cached) for epoch in range(4)]
        return epochs, noise(0)

    random.seed(1)
    np.random.seed(1)
    untouched = noise(0)
    epochs, after = train(folder="kept")
    assert after == untouched
    assert epochs[3] == epochs[0]
    assert len({number for epoch in epochs for pair in epoch for number in pair}) == 120
    monkeypatch.setenv("_HPCFIT_CACHE_BYTES", "0")
    assert train() == (epochs, untouched)


def test_a_dataset_with_set_epoch_is_told_the_draw():
    dataset = Made(5, lambda index: (dataset.epoch, index))
    dataset.set_epoch = lambda epoch: setattr(dataset, "epoch", epoch)
    cached = hpcfit.cache(dataset, key="told", epochs=2)
    cached.set_epoch(1)
    assert cached[3] == (1, 3)


def test_the_datasets_own_error_is_raised(capfd):
    with pytest.raises(ZeroDivisionError):
        hpcfit.cache(Made(30, lambda index: 1 / (index - 16)), key="faulty")
    assert "dataset[16]: ZeroDivisionError" in capfd.readouterr().err


def test_a_dataset_that_fails_in_forks_is_filled_in_the_training():
    mine, computed = os.getpid(), []
    dataset = Made(9, lambda index: computed.append(index) or index // (os.getpid() == mine))
    cached = hpcfit.cache(dataset, key="rooted")
    computed.clear()
    assert (list(cached), computed) == (list(range(9)), [])


def test_so_is_one_that_hangs_in_forks(monkeypatch, capfd):
    monkeypatch.setattr(filling, "HUNG_SECONDS", 0.2)
    lock, mine = threading.Lock(), os.getpid()
    dataset = Made(9, lambda index: index if os.getpid() == mine else lock.acquire())
    with lock:
        assert list(hpcfit.cache(dataset, key="locked")) == list(range(9))
    assert "hangs in a forked process" in capfd.readouterr().err


def test_a_fill_process_that_is_killed_is_an_error(scripts):
    code = "hpcfit.cache(Logged(9, lambda i: i == 3 and os.kill(os.getpid(), 9)), key='killed')"
    process = scripts.start(code)
    assert "a fill process got signal 9" in process.communicate()[1].splitlines()[-1]
    assert process.returncode == 1


@pytest.mark.parametrize("folder", [None, "kept"])
def test_a_waiting_process_takes_over_a_killed_fill(scripts, folder):
    code = f"""
        def make(index):
            if sys.argv[1] == "first" and forked() and 1500 <= index < 2000:
                touch("halfway.lock"), time.sleep(500)
            return sample(index)
        cached = hpcfit.cache(Logged(4000, make), key='k', folder={folder!r})
        assert stored(cached) == [sample(index) for index in range(4000)]
    """
    first = scripts.start(code, "first")
    eventually(Path("halfway.lock").exists)
    second = scripts.start(code, "second")
    assert "waiting" in second.stderr.readline()
    first.send_signal(signal.SIGKILL)
    scripts.finish(second)
    if folder:
        assert [file.suffix for file in Path(folder).iterdir()] == [".cache"]
    else:
        assert len(scripts.computed()) < 4100 + os.cpu_count()


@pytest.mark.parametrize("size", [2, 3])
def test_ranks_without_a_group_wait_only_while_all_do(scripts, size):
    code = """
        from hpcfit.caching.fill import wait_budget
        wait_budget._UNKNOWN_TIMEOUT = 4
        touch("up" + os.environ["RANK"]), wait_for("up0"), wait_for("up1")
        cached = hpcfit.cache(Logged(1, lambda index: time.sleep(forked())), key="slow")
    """
    ranks = [scripts.start(code, env={"WORLD_SIZE": str(size), "RANK": rank}) for rank in "01"]
    assert ["could time out" in scripts.finish(rank)[1] for rank in ranks] == [size == 3] * 2
