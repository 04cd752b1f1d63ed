"""The store keeps what it is given, among other writers, and gives nothing else back."""

import hashlib
import multiprocessing
import os
import random
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count
from pathlib import Path
from unittest import mock

import pytest
from support import eventually

from hpcfit.core.units import GIB, MIB
from hpcfit.node_memory import budget
from hpcfit.node_memory.budget import CacheBudget, CacheFull
from hpcfit.node_memory.cache_dir import CacheDir
from hpcfit.node_memory.locks import try_to_lock
from hpcfit.node_memory.store import guard, index, shards
from hpcfit.node_memory.store.entries import DecodedStore
from hpcfit.node_memory.store.records import Decoded, RecordGone

FORK = multiprocessing.get_context("fork")


def made(folder, limit=256 * MIB):
    store = DecodedStore(folder, limit)
    store.create()
    return store


def key(number):
    return hashlib.sha256(b"%d" % number).digest()


def content(number):
    return key(number) * (1 + number * 37 % 600)


def put(store, number, chunks=None):
    data = content(number)
    return store.put(key(number), Decoded(number, len(data), chunks or [data[:7], data[7:]]), 5)


def put_among_others(store, number):
    """A writer gives up while another has locked the budget, and tries again at a later read."""
    while True:
        with suppress(BlockingIOError):
            return put(store, number)


def holds(store, number):
    """Whether the store has an entry, which then must be right."""
    found = store.fetch(key(number), lambda each: (each.description, each.read(0, each.size)))
    assert found in (None, ((number, content(number)), 5))
    return found is not None


def taken(folder):
    return sum(path.stat().st_blocks * 512 for path in Path(folder).rglob("*"))


def in_processes(*works):
    processes = [FORK.Process(target=work) for work in works]
    for process in processes:
        process.start()
    return processes


def ended(processes):
    for process in processes:
        process.join()
    return [process.exitcode for process in processes]


def guard_runs(store):
    if (lock := try_to_lock(f"{store.folder}/{guard.LOCK}")) is not None:
        os.close(lock)
    return lock is None


def test_a_small_store_is_small_and_a_large_one_has_no_more_files(node_folder):
    store = made(node_folder)
    put(store, 0)
    files = list(Path(node_folder).rglob("*"))
    assert taken(node_folder) <= 4 * os.sysconf("SC_PAGE_SIZE")
    assert all(put(store, number) for number in range(3000))
    assert all(holds(store, number) for number in range(3000)) and not holds(store, 3000)
    assert list(Path(node_folder).rglob("*")) == files and store.statistics().entries == 3000
    assert taken(node_folder) < 1.03 * sum(len(content(number)) for number in range(3000))


def test_the_index_finds_every_key_within_its_share_of_memory(node_folder):
    with open(f"{node_folder}/index", "w+b") as file:
        for number in range(1, 100_001):
            index.add(file.fileno(), key(number), number)
            if number % 1000 == 0:
                assert taken(node_folder) <= number * index.BYTES_PER_ENTRY + 64 * 1024
        for number in range(1, 200_000, 7):
            expected = [number] if number <= 100_000 else []
            assert list(index.locations(file.fileno(), key(number))) == expected


def test_keys_that_the_index_cannot_tell_apart(node_folder):
    store, keys = made(node_folder), [b"k" * 31 + end for end in (b"0", b"1", b"2")]
    for each in keys[:2]:
        store.put(each, Decoded(each, 0, []), 0)
    found = [store.fetch(each, lambda record: record.description) for each in keys]
    assert found == [(keys[0], 0), (keys[1], 0), None]


def test_processes_that_read_in_step_store_each_entry_once(node_folder):
    store = made(node_folder)

    def work():
        for number in range(500):
            holds(store, number) or put_among_others(store, number)

    assert ended(in_processes(*[work] * 4)) == [0] * 4
    found = store.statistics()
    assert 490 <= sum(holds(store, number) for number in range(500)) <= found.entries <= 505


def test_threads(node_folder):
    store = made(node_folder)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda number: put_among_others(store, number), range(400)))
        assert sum(pool.map(lambda number: holds(store, number), range(400))) >= 390


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGSTOP])
def test_a_writer_that_stops_in_mid_record_harms_and_holds_up_nobody(node_folder, ending):
    store = made(node_folder)
    put(store, 1)

    def half():
        yield content(2)[:100]
        os.kill(os.getpid(), ending)

    [writer] = in_processes(lambda: put(store, 2, half()))
    try:
        os.waitid(os.P_PID, writer.pid, os.WEXITED | os.WSTOPPED | os.WNOWAIT)
        assert not holds(store, 2) and put(store, 3) and holds(store, 3) and holds(store, 1)
    finally:
        writer.kill()
        writer.join()
    assert put(store, 2) and holds(store, 2) and store.statistics().entries == 3


def test_writers_killed_at_random(node_folder):
    store, chance, reached = made(node_folder), random.Random(0), FORK.RawValue("q")

    def work():
        for number in range(reached.value, reached.value + 200):
            put_among_others(store, number)
            reached.value = max(reached.value, number)
        signal.pause()

    while (before := reached.value) < 2000:
        writers = in_processes(work, work)
        while reached.value == before:
            time.sleep(0.001)
        time.sleep(chance.uniform(0, 0.003))
        for writer in writers:
            writer.kill()
        assert ended(writers) == [-signal.SIGKILL] * 2
    assert sum(holds(store, number) for number in range(2000)) > 1000
    assert all(put(store, number) and holds(store, number) for number in range(2000))


def test_content_of_the_wrong_size_is_not_stored(node_folder):
    store = made(node_folder)
    with pytest.raises(ValueError, match="bytes for a record"):
        put(store, 9, [b"short"])
    assert not holds(store, 9) and put(store, 9) and holds(store, 9)


def fill(store):
    with pytest.raises(CacheFull) as full:
        for number in count():
            put(store, number)
    return number, str(full.value)


def test_what_fits_stays_and_the_budget_is_shared_with_the_cache(node_folder, monkeypatch):
    store = made(node_folder, 4 * MIB)
    Path(node_folder, "cache", "scans.cache").write_bytes(bytes(MIB))
    stored, reason = fill(store)
    assert "cache_size" in reason
    assert 3.9 * MIB < taken(node_folder) <= 4 * MIB
    assert all(holds(store, number) for number in range(stored))

    monkeypatch.setenv("_HPCFIT_CACHE_BYTES", str(4 * MIB))
    of_cache = CacheBudget(CacheDir(f"{node_folder}/cache", kept=True))
    with (
        open(f"{node_folder}/cache/scans.cache") as file,
        pytest.raises(CacheFull),
        of_cache.spending(file.fileno(), MIB // 8),
    ):
        pass


@pytest.mark.parametrize(
    ("total", "reserve"), [(64 * MIB, 32 * MIB), (2 * GIB, GIB // 2), (500 * GIB, 16 * GIB)]
)
def test_all_users_of_dev_shm_leave_one_reserve(node_folder, total, reserve):
    def with_free(size):
        space = mock.Mock(f_frsize=1, f_blocks=total, f_bavail=size)
        return mock.patch.object(os, "statvfs", lambda where: space)

    store, of_cache = made(node_folder), CacheBudget(CacheDir(f"{node_folder}/cache", kept=True))
    with with_free(reserve + MIB):
        assert budget.shm_has_room(MIB) and not budget.shm_has_room(MIB + 1)
        with of_cache.spending(0, MIB), pytest.raises(CacheFull, match="the rest of /dev/shm"):
            put(store, 0)
        with pytest.raises(CacheFull, match="/dev/shm is full"), of_cache.spending(0, MIB + 1):
            pass
    with with_free(reserve * 3 // 2 + MIB):
        assert put(store, 0)


def test_it_stops_short_of_the_jobs_memory(node_folder):
    store = made(node_folder)
    reserve = budget.headrooms(node_folder, guard.usable_memory())[0].reserve
    with mock.patch.object(
        budget, "free_memory", lambda: reserve * 3 // 2 + MIB - taken(node_folder)
    ):
        stored, reason = fill(store)
    assert "the job's memory" in reason and stored and taken(node_folder) <= 1.01 * MIB


def test_giving_back_frees_the_newest_and_ends_the_filling(node_folder):
    store = made(node_folder)
    for number in range(400):
        put(store, number)
    before = taken(node_folder)
    guard.give_back_if_short(store.folder, GIB)
    assert taken(node_folder) == before
    shards.cut(store.folder, 0.5)
    kept = [holds(store, number) for number in range(400)]
    assert kept == sorted(kept, reverse=True) and 180 < sum(kept) < 220
    assert taken(node_folder) < 0.51 * before
    found = store.statistics()
    assert found.given_back_bytes > 0.48 * before and 180 < found.entries < 220
    with pytest.raises(CacheFull):
        put(store, 399)


def test_a_record_that_is_cut_while_it_is_read_is_no_hit(node_folder):
    store = made(node_folder)
    put(store, 5)
    with pytest.raises(RecordGone):
        store.fetch(key(5), lambda record: (record.read(0, 9), shards.cut(store.folder, 0.1)))
    assert not holds(store, 5)


def test_the_guard_outlives_its_starter_and_ends_with_the_folder(node_folder):
    store = made(node_folder)
    assert not guard_runs(store)
    assert ended(in_processes(lambda: put(store, 0))) == [0]
    time.sleep(1)  # One that could not start would have ended by now.
    assert guard_runs(store)
    os.link(f"{store.folder}/{guard.LOCK}", kept := f"{node_folder}/lock")
    shutil.rmtree(store.folder)
    os.close(eventually(lambda: try_to_lock(kept)))
