"""Whatever a script under `tune` does to files, by whatever means, they are as they were."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from c_kernels.builds import WARNINGS
from images import build_image
from support import hpcfit, write

from hpcfit.kernels import build
from hpcfit.runtime.tuning.guard import remove_new_files

# Each step works on its own files, and then looks at the result as a script would.
STEPS = r"""
import bz2, ctypes, json, mmap, os, shutil, sqlite3, subprocess, tempfile, pathlib
seen = []
def see(*paths):
    for path in map(pathlib.Path, paths):
        kind = path.is_dir(), path.exists(), os.access(path, os.R_OK)
        content = sorted(os.listdir(path)) if kind[0] else kind[1] and path.read_bytes().hex()
        seen.append([str(path), kind, content, not kind[0] and kind[1] and path.stat().st_size])
def shell(text): subprocess.run(text, shell=True, check=True)
def fails(function, *arguments):
    try: function(*arguments)
    except OSError as error: seen.append(error.errno)
    else: seen.append("no error")

open("0", "w").write("new"); open("1", "a").write("more"); open("2", "r+").write("N")
with bz2.open("3", "wb") as file: file.write(b"x")
libc = ctypes.CDLL(None); libc.fopen.restype = ctypes.c_void_p
stream = ctypes.c_void_p(libc.fopen(b"4", b"w")); libc.fputs(b"from C", stream); libc.fclose(stream)
os.truncate("5", 2); os.remove("6"); os.remove("7"); open("7", "x").write("again")
open("tmp", "w").write("replaced"); os.replace("tmp", "8"); os.rename("9", "9.bak")
shutil.copy2("10", "11"); os.chmod("12", 0o600); os.utime("12", (1, 1))
os.link("13", "hard"); open("hard", "w").write("through a link"); open("soft", "w").write("too")
shell("echo shell >15; sed -i s/old/sed/ 16; mv 17 18; cp 10 19; touch 20; rm -rf logs")
see("logs", "logs/deep/best.pt"); os.makedirs("logs/deep"); open("logs/last.pt", "w").write("new")
shutil.rmtree("tree"); os.makedirs("new/deep"); open("new/deep/last.pt", "w").write("new")
os.makedirs("next/a"); open("next/a/b", "w").write("new"); os.rename("next", "tree")
os.rename("moved", "backup"); see("tree/a/b", "backup/a", "moved")
job = os.path.dirname(os.environ.get("_HPCFIT_GUARD", "../"))
os.symlink(os.path.abspath("22"), f"{job}/link"); open(f"{job}/link", "w").write("linked")
for name in "pqr": open(name, "w").close()
os.remove("p"); os.replace("q", "r"); os.mkdir("s"); os.rmdir("s")
os.rename("new", "renamed"); os.rename(tempfile.mkstemp(dir=".")[1], "from-temporary")
with sqlite3.connect("db") as base: base.execute("insert into t values (2)")
seen.append(sqlite3.connect("db").execute("select * from t").fetchall())
with open("21", "r+b") as file: mmap.mmap(file.fileno(), 0)[:1] = b"M"
fails(open, "10", "x"); fails(os.rmdir, "full"); fails(os.remove, "full"); fails(os.remove, "6")
fails(open, "6", "r+"); fails(os.mkdir, "full"); fails(open, "nowhere/a", "w")
see(".", "logs", "logs/deep", "tree", "renamed/deep", "9.bak", "hard")
see(*map(str, {*range(23)} - {13}))
print(json.dumps(seen))
"""


def project(name):
    for path in [*range(23), "moved/a", "logs/deep/best.pt", "tree/a/b", "full/a"]:
        write(f"{name}/{path}", f"old {path}")
    Path(name, "soft").symlink_to("14")
    code = "import sqlite3; sqlite3.connect('db').executescript('create table t (n); ')"
    subprocess.run(["python", "-c", code], cwd=name, check=True)
    return name


def state(folder):
    files = (path for path in Path(folder).rglob("*") if "hpcfit-jobs" not in path.parts)
    return {
        path: path.is_dir() or (path.read_bytes(), path.stat().st_mtime_ns, path.stat().st_mode)
        for path in files
    }


@pytest.fixture(params=["gcc", "clang"])
def guarded(request, monkeypatch, tmp_path):
    if not shutil.which(request.param):
        pytest.skip(f"needs {request.param}")
    monkeypatch.setenv("CC", request.param)
    (shadows := tmp_path / "job" / "shadows").mkdir(parents=True)
    library = build.build(shadows.parent, WARNINGS, build.FILE_GUARD)
    return os.environ | {"LD_PRELOAD": str(library), "_HPCFIT_GUARD": str(shadows)}


def test_the_script_sees_its_changes_and_nobody_else_does(guarded):
    script = write("steps.py", STEPS)
    plain = subprocess.check_output(["python", script], cwd=project("plain"))
    before = state(project("guarded"))
    found = subprocess.check_output(["python", script], cwd="guarded", env=guarded)
    assert json.loads(found) == json.loads(plain)
    # A file that the script has made and removed must not claim whoever gets its inode next.
    claimed = Path(guarded["_HPCFIT_GUARD"]).glob("own-*")
    present = {path.lstat().st_ino for path in Path().rglob("*")}
    assert {int(mark.name.rpartition("-")[2]) for mark in claimed} <= present
    write("guarded/renamed/theirs", "Another job has put this here meanwhile.")
    remove_new_files(guarded["_HPCFIT_GUARD"])
    assert os.listdir("guarded/renamed") == ["theirs"]
    shutil.rmtree("guarded/renamed")
    assert state("guarded") == before


def test_a_database_that_is_left_open_gets_no_journal(guarded):
    connect = "import os, sqlite3; base = sqlite3.connect('db', isolation_level=None); "
    make = "base.executescript('pragma journal_mode=wal; create table t (n)'); base.close()"
    subprocess.run(["python", "-c", connect + make], check=True)
    add = "base.execute('insert into t values (1)'); os._exit(0)"
    subprocess.run(["python", "-c", connect + add], env=guarded, check=True)
    assert [path.name for path in Path().glob("db*")] == ["db"]


def test_a_large_file_is_changed_in_memory_alone(guarded, capfd, monkeypatch):
    write("large", "old")
    os.truncate("large", 1 << 30)
    code = "import numpy; a = numpy.memmap('large'); a[0] = 7; a.flush(); print(*a[:2])"
    code += "; open('large', 'ab').write(b'log'); import os; os.rename('large', 'cache/whole')"
    os.mkdir("cache")
    monkeypatch.setenv("HF_HOME", "cache")
    assert subprocess.check_output(["python", "-c", code], env=guarded) == b"7 108\n"
    with open("large", "rb") as file:
        assert (file.read(3), os.path.getsize("large")) == (b"old", 1 << 30)
    remove_new_files(guarded["_HPCFIT_GUARD"])
    assert "large was read-only for the script" in capfd.readouterr().err
    assert not os.listdir("cache")


TRAINING = """
import os, torch
model = torch.nn.Linear(4, 1)
torch.jit.script(model).save("0"), torch.save(model, "1")
os.makedirs("checkpoints"), torch.save(model, "checkpoints/last.pt")
for batch in torch.utils.data.DataLoader(torch.zeros(9999, 4), 4):
    model(batch).sum().backward()
"""


@pytest.mark.torch
@pytest.mark.parametrize("where", ["host", "container"])
def test_tune_guards_a_training_and_its_wrapper(where, monkeypatch):
    job = write("job.json", json.dumps(build_image(monkeypatch) if where == "container" else {}))
    image = {"container": os.path.abspath("image.sif")} if where == "container" else {}
    job.write_text(json.dumps(json.loads(job.read_text()) | image))
    monkeypatch.chdir(project("my project"))
    write("train.py", TRAINING)
    before, wrapper = state("."), f"rm -r logs; echo >2; {shutil.which('python')} train.py"
    log = hpcfit("tune", job, "--budget", "2s", "--", "sh", "-c", wrapper).stderr
    assert state(".") == before
    assert "checkpoints/last.pt, which the script had made" in log
