"""Caches on disk, damaged and full filesystems, and what stays in /dev/shm."""

import errno
import os
import pickle
import signal
import struct
import subprocess
import time
import uuid
import zlib
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import eventually

import hpcfit
from hpcfit.caching.storage import layout

SAMPLES = [bytes([index + 1]) * (300 + index) for index in range(40)]


def test_a_folder_serves_later_jobs_until_the_key_or_the_dataset_changes(capfd):
    def found(samples, **options):
        assert list(hpcfit.cache(samples, **{"key": "a/b", "folder": "kept", **options})) == samples
        return "found" in capfd.readouterr().err

    assert not found(["old"] * 3)
    assert found(["old"] * 3, folder=Path("kept"))
    assert not found(["new"] * 3)
    assert not found(["old"] * 4)
    assert not found(["old"] * 3, key="a-b")
    assert not found(["old"] * 3, epochs=2)
    assert [file.suffix for file in Path("kept").iterdir()] == [".cache"] * 5


def test_a_file_holds_the_documented_bytes():
    hpcfit.cache([{"n": -2, "s": "é"}], key="fixed", folder="kept")
    (file,) = Path("kept").glob("fixed-????????-*.v2.cache")
    digest = file.read_bytes()[24:56]
    salt, text = int.from_bytes(digest[:4], "little"), b'["dict",["n","s"],[["int"],["str"]]]'
    skeleton = bytes([len(text)]) + text + struct.pack("<I", zlib.crc32(text, ~salt))
    body = struct.pack("<BH", 1, 3) + b"\3" + b"\2\xc3\xa9"
    items = skeleton + struct.pack("<BI", len(body), zlib.crc32(body, salt)) + body
    table = bytes([len(skeleton), 0]) + struct.pack("<QIHHB", 89, 1, 1, 0, 1)
    size = 89 + len(items) + len(table)
    header = struct.pack("<8sIIQ32s3QBQ", b"hpcfit\0c", 2, 1, 1, digest, size, 1, 1, 1, size)
    assert file.read_bytes() == header + items + table
    assert digest[:8].hex() in file.name


def overwrite(file, at, data):
    with open(file, "r+b") as opened:
        opened.seek(at)
        opened.write(data)


@given(st.floats(0, 1), st.binary(min_size=1, max_size=40))
@settings(max_examples=30, suppress_health_check=[HealthCheck.function_scoped_fixture])
def test_damage_anywhere_in_a_file_is_never_served(where, noise):
    samples = [{"name": f"scan{index}", "boxes": [index, 7]} for index in range(4)]
    folder = Path(uuid.uuid4().hex)
    hpcfit.cache(samples, key="hit", folder=folder)
    (file,) = folder.iterdir()
    overwrite(file, int(where * (file.stat().st_size - 1)), noise)
    cached = hpcfit.cache(samples, key="hit", folder=folder)
    assert list(cached) == samples
    pickle.dumps(cached)


@pytest.mark.parametrize("folder", [None, "kept"])
@pytest.mark.parametrize("size", [10, 50_000])
def test_damage_after_a_sound_read_is_noticed_and_repaired(folder, size, node, capfd):
    samples = [b"sample%d" % index * size for index in range(6)]
    cached = hpcfit.cache(samples, key="rot", folder=folder)
    assert list(cached) == samples
    (file,) = Path(folder or node / "cache").glob("*.cache")
    time.sleep(0.02)  # File times are coarse.
    overwrite(file, file.read_bytes().index(samples[2]) + 20, b"x")
    assert list(cached) == list(pickle.loads(pickle.dumps(cached))) == samples
    assert capfd.readouterr().err.count("is damaged") == 1
    assert list(hpcfit.cache(samples, key="rot", folder=folder)) == samples
    assert samples[2] in file.read_bytes()


def test_damage_to_a_shared_record_costs_no_sample(capfd):
    samples = [f"sample{index:05}" for index in range(5000)]
    cached = hpcfit.cache(samples, key="shared", folder="kept")
    (file,) = Path("kept").iterdir()
    overwrite(file, file.read_bytes().index(b"sample02001"), b"sample02002")
    assert list(cached) == samples
    assert capfd.readouterr().err.count("is damaged") == 1


def test_damage_on_disk_that_leaves_the_files_time_is_noticed():
    samples = [b"sample%d" % index * 50_000 for index in range(3)]
    hpcfit.cache(samples, key="rot", folder="kept")
    (file,) = Path("kept").iterdir()
    overwrite(file, 500_000, bytes(9))
    os.utime(file, ns=(layout.SEAL, layout.SEAL))
    assert list(hpcfit.cache(samples, key="rot", folder="kept")) == samples


@pytest.mark.parametrize(("folder", "checks"), [(None, 0), ("kept", 3)])
def test_a_large_record_is_not_checked_on_every_read(folder, checks, monkeypatch):
    cached = hpcfit.cache([bytes(9000)] * 3, key="fast", folder=folder)
    sizes = []
    monkeypatch.setattr(
        layout, "crc32", lambda data, start: sizes.append(len(data)) or zlib.crc32(data, start)
    )
    assert list(cached) == list(cached)
    assert sum(size > 9000 for size in sizes) == checks


@pytest.mark.parametrize("kept", [0, 0.002, 0.5, 0.9999])
def test_a_truncated_file_is_rebuilt_and_never_misread(kept, capfd):
    reading = hpcfit.cache(SAMPLES, key="cut", folder="kept")
    assert list(reading) == SAMPLES
    (file,) = Path("kept").iterdir()
    size = file.stat().st_size
    os.truncate(file, int(size * kept))
    assert list(reading) == SAMPLES
    assert list(hpcfit.cache(SAMPLES, key="cut", folder="kept")) == SAMPLES
    assert "is damaged" in capfd.readouterr().err
    assert file.stat().st_size == size


@pytest.mark.parametrize("field", [layout.STORED_AT, layout.FINISHED_AT])
def test_a_file_that_says_it_is_not_whole_is_replaced(field):
    hpcfit.cache(SAMPLES, key="header", folder="kept")
    (file,) = Path("kept").iterdir()
    overwrite(file, field, b"\0")
    assert list(hpcfit.cache(SAMPLES, key="header", folder="kept")) == SAMPLES
    assert file.read_bytes()[field]


def test_a_copy_whose_end_is_zeros_is_never_misread():
    hpcfit.cache(SAMPLES, key="zeros", folder="kept")
    (file,) = Path("kept").iterdir()
    whole = file.read_bytes()
    for kept in range(len(whole) - 400, len(whole), 3):
        file.write_bytes(whole[:kept].ljust(len(whole), b"\0"))
        assert list(hpcfit.cache(SAMPLES, key="zeros", folder="kept")) == SAMPLES


def test_a_write_that_fails_late_is_never_read(monkeypatch, capfd):
    def lose_the_writes(fd):
        os.pwrite(fd, bytes(100), 1000)
        raise OSError(errno.EDQUOT, os.strerror(errno.EDQUOT))

    monkeypatch.setattr(os, "fsync", lose_the_writes)
    assert list(hpcfit.cache(SAMPLES, key="late", folder="kept")) == SAMPLES
    assert "was not saved" in capfd.readouterr().err
    assert not list(Path("kept").glob("*.cache"))


def test_a_cache_that_filled_the_disk_is_not_kept(scripts):
    code = """
        import resource
        resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[1]),) * 2)
        cached = hpcfit.cache(Logged(200), key="quota", folder="kept")
        assert list(cached) == [sample(index) for index in range(200)]
    """
    assert "the rest are computed" in scripts.run(code, 20_000)[1]
    assert [file.suffix for file in Path("kept").iterdir()] == [".lock"]
    assert "200 samples" in scripts.run(code, 10**9)[1]
    assert [file.suffix for file in Path("kept").iterdir()] == [".cache"]


@pytest.mark.parametrize("locks", [True, False])
def test_nodes_fill_one_folder_at_once(scripts, locks):
    code = f"""
        if not {locks}:  # As on Lustre without the flock option.
            import fcntl
            flock = fcntl.flock
            def refuse(fd, kind):
                if "/kept/" in os.readlink(f"/proc/self/fd/{{fd}}"):
                    raise OSError(38, "Function not implemented")
                flock(fd, kind)
            fcntl.flock = refuse
            hpcfit.cache
            sys.modules["hpcfit.caching.storage.cache_file"]._this_boot = lambda: sys.argv[1] * 8
        def held(index):
            if forked():
                touch("filling" + sys.argv[1]), wait_for("go")
            return sample(index)
        cached = hpcfit.cache(Logged(300, held), key="both", folder="kept")
        assert list(cached) == [sample(index) for index in range(300)]
    """
    nodes = []
    for name in "cd":
        os.mkdir(name)
        nodes.append(scripts.start(code, name, env={"_HPCFIT_NODE_DIR": os.path.abspath(name)}))
        if name == "d" and locks:
            assert "waiting" in nodes[1].stderr.readline()
        else:
            eventually(Path(f"filling{name}").exists)
    Path("go").touch()
    for process in nodes:
        scripts.finish(process)
    assert scripts.fills(300) == (1 if locks else 2)
    assert [file.suffix for file in Path("kept").iterdir()] == [".cache"]


@pytest.mark.parametrize(
    ("taken", "note"), [(0, "/dev/shm is full but for"), (1024, "No space left on device")]
)
def test_a_full_dev_shm(scripts, taken, note):
    mount = 'mount -t tmpfs -o size=1M tmpfs /dev/shm && exec "$@"'
    prefix = ["unshare", "-rm", "sh", "-c", mount, "sh"]
    if subprocess.run([*prefix, "true"], capture_output=True).returncode:
        pytest.skip("this user may not mount a private tmpfs")
    code = f"""
        with open("/dev/shm/other", "wb") as other:
            other.write(bytes({taken} * 1024))
        large = lambda index: sample(index, 20_000)
        cached = hpcfit.cache(Logged(100, large), key="tight", epochs=1)
        assert list(cached) == [large(index) for index in range(100)]
    """
    assert note in scripts.run(code, prefix=prefix, env={"_HPCFIT_NODE_DIR": ""})[1]


def test_a_jobs_cache_waits_for_its_next_run(scripts):
    for _ in range(2):
        scripts.run("assert hpcfit.cache(Logged(9), key='packed')[4] == sample(4)")
    assert scripts.fills(9) == 1


class TestOutsideAJob:
    HOLD = """
        cached = hpcfit.cache(Logged(9), key=sys.argv[1])
        print(flush=True), wait_for(sys.argv[2])
        assert list(cached) == [sample(index) for index in range(9)]
    """

    @pytest.fixture
    def key(self, monkeypatch):
        monkeypatch.delenv("_HPCFIT_NODE_DIR")
        return uuid.uuid4().hex

    def files(self, key):
        folder = Path(f"/dev/shm/hpcfit-cache-{os.geteuid()}")
        return list(folder.glob(f"{key}*"))

    def hold(self, scripts, key, until):
        process = scripts.start(self.HOLD, key, until)
        process.stdout.readline()
        return process

    def test_the_last_user_removes_the_copy(self, scripts, key):
        users = {name: self.hold(scripts, key, name) for name in ("first", "last")}
        (file,) = self.files(key)
        assert file.parent.stat().st_mode & 0o777 == 0o700
        for name, left in (("first", [file]), ("last", [])):
            Path(name).touch()
            scripts.finish(users[name])
            assert self.files(key) == left
        assert scripts.fills(9) == 1

    def test_the_dead_are_swept_and_the_living_are_not(self, scripts, key):
        self.hold(scripts, f"{key}living", "end")
        dead = self.hold(scripts, f"{key}dead", "end")
        dead.kill()
        dead.wait()
        cached = hpcfit.cache([1], key=f"{key}next")
        assert [len(self.files(key + name)) for name in ("living", "dead", "next")] == [1, 0, 1]
        del cached
        Path("end").touch()
        scripts.finish(scripts.started[0])
        assert self.files(key) == []

    def test_ctrl_c_during_the_fill_leaves_nothing(self, scripts, key):
        process = scripts.start(f"""
            import signal
            signal.signal(signal.SIGINT, signal.default_int_handler)
            stuck = lambda index: forked() and (touch("filling"), time.sleep(500))
            hpcfit.cache(Logged(5, stuck), key={key!r})
        """)
        eventually(Path("filling").exists)
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=60)[1].count("KeyboardInterrupt") == 1
        assert self.files(key) == []
