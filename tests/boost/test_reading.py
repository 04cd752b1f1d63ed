"""What every hook has in common: keys, the choice of what to store, and stepping aside."""

import os
import shutil
import time
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest
from boost.differential import installed_hook

from hpcfit.core import proc
from hpcfit.node_memory.store.records import Decoded
from hpcfit.runtime.boost import decode
from hpcfit.runtime.boost.decode import reading, sources
from hpcfit.runtime.boost.decode.client import store_client


@pytest.fixture
def clock():
    """CPU time that passes only when a test says so, and by 10 µs whenever it is read."""
    now = mock.Mock(cpu=0, wall=0.0)

    def thread_time_ns():
        now.cpu += 10_000
        return now.cpu

    fake = mock.Mock(thread_time_ns=thread_time_ns, monotonic=lambda: now.wall)
    with mock.patch.object(reading, "time", fake):
        yield now


@pytest.fixture
def reader_of(node_folder, clock, monkeypatch):
    monkeypatch.setenv("_HPCFIT_NODE_DIR", node_folder)

    def make(build=1, budget=1 << 26):
        monkeypatch.setenv("_HPCFIT_CACHE_BYTES", str(budget))
        store_client.cache_clear()  # Each reader stands for a process of its own.
        hooked = reading.HookedReader(installed_hook("lib.decode", node_folder), build)

        def read(source, milliseconds=10, meanwhile=lambda: None, rebuild=None, times=1):
            """Return the content and whether it was a hit."""
            lookup = hooked.look_up(lambda: (source, times))
            found = lookup.fetch(rebuild or (lambda record: record.read(0, record.size)))
            if found is not None:
                return found, True
            data = (source if isinstance(source, bytes) else Path(source).read_bytes()) * times
            clock.cpu += int(milliseconds * 1e6)
            meanwhile()
            lookup.keep(lambda: Decoded(None, len(data), [data]))
            return data, False

        return read

    return make


def rewrite(path, content):
    """In place, with the old size and times."""
    before = os.stat(path)
    with open(path, "r+b") as file:
        file.write(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_a_file_that_is_rewritten_at_once_or_later_is_read_again(reader_of, node_folder):
    read, path = reader_of(), f"{node_folder}/file"
    Path(path).write_bytes(b"000")
    for number in range(200):
        rewrite(path, content := b"%03d" % number)
        assert read(path) == (content, False) and read(path)[0] == content
    for content in (b"abc", b"def"):
        time.sleep(sources.SETTLED_SECONDS["tmpfs"] + 0.1)
        read(path)
        with mock.patch.object(sources.hashlib, "sha256", side_effect=AssertionError):
            assert sources.identify(path)  # By its status now, without reading it.
        assert read(path)[1]
        rewrite(path, content)
        assert read(path) == (content, False)
    time.sleep(sources.SETTLED_SECONDS["tmpfs"] + 0.1)
    assert read(path) == (b"def", False)


@pytest.mark.parametrize(("filesystem", "age"), [("fuse.s3fs", 1e6), ("ext4", 1), ("nfs", -100)])
def test_a_status_that_may_not_change_is_not_trusted(reader_of, filesystem, age):
    read = reader_of()
    Path("file").write_bytes(b"old")
    status = os.stat("file")
    with (
        mock.patch.object(sources, "_filesystem_type", lambda device: filesystem),
        mock.patch.object(sources, "time", mock.Mock(time=lambda: status.st_ctime + age)),
        mock.patch.object(
            sources, "os", SimpleNamespace(**vars(os) | {"fstat": lambda fd: status})
        ),
    ):
        assert [read("file"), read("file")] == [(b"old", False), (b"old", True)]
        rewrite("file", b"new")
        assert read("file") == (b"new", False)


def test_filesystem_types():
    assert proc.filesystem_type(os.stat("/proc/self").st_dev) == "proc"
    assert proc.filesystem_type(os.makedev(4000, 4000)) == ""


def test_a_file_that_changes_while_it_is_decoded_is_not_stored(reader_of, node_folder):
    Path("file").write_bytes(b"old")
    assert reader_of()("file", meanwhile=lambda: rewrite("file", b"new")) == (b"old", False)
    assert decode.statistics(node_folder).entries == 0


def test_a_pipe_is_not_even_opened():
    os.mkfifo("pipe")
    with mock.patch.object(os, "open", side_effect=AssertionError):
        assert sources.identify("pipe") is None


def test_builds_and_arguments_have_their_own_entries(reader_of):
    assert [reader_of(build)(b"x")[1] for build in (1, 2, 1)] == [False, False, True]
    assert reader_of()(b"x", times=2) == (b"xx", False)


def test_what_is_cheaper_to_decode_than_to_fetch_is_not_stored(reader_of, node_folder):
    read, large = reader_of(), bytes(4 << 20)
    assert decode.statistics(node_folder) is None
    for source, milliseconds, gains in ((b"a", 0.05, False), (b"b", 1, True), (large, 1, False)):
        read(source, milliseconds)
        assert read(source, milliseconds)[1] == gains
    found = decode.statistics(node_folder)
    assert (found.hits, found.misses, found.entries, found.full) == (1, 5, 1, False)
    assert 0.0005 < found.cpu_seconds_saved < 0.001


def test_look_ups_that_never_gain_become_rare_until_one_does(reader_of, node_folder, clock):
    read = reader_of()
    read(b"dear")
    with mock.patch.object(reading, "identify", wraps=sources.identify) as identify:
        for _ in range(10_000):
            read(b"cheap", 0.05)
            clock.wall += 50e-6
    assert identify.call_count < 1000
    clock.wall += 1
    assert read(b"dear")[1] and not read(b"cheap", 0.05)[1] and read(b"dear")[1]
    assert decode.statistics(node_folder).misses == 10_002


def test_a_full_store_says_so_once(reader_of, node_folder, capfd):
    for _ in range(3):
        assert reader_of(budget=1000)(b"x", times=2000) == (b"x" * 2000, False)
    assert capfd.readouterr().err.count("the store is full") == 1
    assert decode.statistics(node_folder).full


def test_a_hook_that_fails_steps_aside_with_one_line(reader_of, capfd, monkeypatch):
    monkeypatch.delenv("HPCFIT_STRICT")
    reader_of()(b"x")
    for read in (reader_of(), reader_of()):
        assert read(b"x", rebuild=lambda record: record.missing) == (b"x", False)
        assert read(b"x") == (b"x", False)
    [line] = capfd.readouterr().err.splitlines()
    assert line.startswith("hpcfit: warning: the hook lib.decode is off: it failed with Attr")


@pytest.mark.parametrize("only_its_content", [False, True])
def test_the_folder_may_vanish_and_does_not_come_back(
    reader_of, node_folder, capfd, only_its_content
):
    read = reader_of()
    read(b"x")

    def remove():
        for each in Path(node_folder).iterdir() if only_its_content else [node_folder]:
            shutil.rmtree(each) if os.path.isdir(each) else os.unlink(each)

    assert read(b"y", meanwhile=remove) == (b"y", False)
    assert [read(b"x"), read(b"x")] == [(b"x", False)] * 2
    assert only_its_content or reader_of()(b"x") == (b"x", False)
    assert not list(Path(node_folder).glob("*")) and decode.statistics(node_folder) is None
    assert not capfd.readouterr().err


def test_an_old_file_is_not_read_again_to_compare_its_buffer(monkeypatch):
    """On Lustre, the buffer holds all of a photo."""
    with open("photo", "wb") as file:
        file.write(bytes(1 << 20))
    monkeypatch.setattr(sources, "_filesystem_type", lambda device: "lustre")
    for age, reads in ((60, 0), (0, 1)):
        monkeypatch.setattr(sources.context, "PYTHON_STARTED", time.time() + age)
        with open("photo", "rb", 4 << 20) as file, mock.patch("os.pread", wraps=os.pread) as pread:
            assert sources.whole_file(file) == sources.OpenFile(file.fileno())
        assert pread.call_count == reads
