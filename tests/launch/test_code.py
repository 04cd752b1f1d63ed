"""Which code ran, and running it from a snapshot."""

import json
import os
import subprocess
import venv
from pathlib import Path

import pytest
from support import commit_all, hpcfit, text_of, write

EDITS = """
import os, pathlib, sys, model
print(model.VERSION, file=open("versions", "a"))
pathlib.Path("model.py").write_text("VERSION = 'edited in the meantime'")
import time; time.sleep(1.5)
"""
ONE_AFTER_THE_OTHER = "--runs", 2, "--processes-per-node", 1, "--", "train.py", "{index}"


def report():
    return json.loads(hpcfit("report", "--json").stdout), " ".join(hpcfit("report").stdout.split())


def test_runs_that_start_from_different_code_are_named():
    write("train.py", EDITS), write("model.py", "VERSION = 'first'")
    commit = commit_all()
    log = hpcfit("run", *ONE_AFTER_THE_OTHER).stderr
    assert f"run 1 starts from commit {commit[:10]} with changes to model.py" in log
    found, text = report()
    assert found["code"] | {"versions": 0} == {
        "commit": commit,
        "dirty": False,
        "snapshot": None,
        "versions": 0,
    }
    assert [version["runs"] for version in found["code"]["versions"]] == [[0], [1]]
    assert f"Run 1 started from commit {commit[:10]} with changes to model.py" in text
    assert text.count("with changes to model.py") == 1
    diff = Path(found["code"]["versions"][1]["diff"])
    assert "+VERSION = 'edited" in diff.read_text() and diff.stat().st_mode & 0o077 == 0


STARTS_SLOWLY = """
import glob, pathlib, time, torch
pathlib.Path("model.py").write_text("VERSION = 'edited during the imports'")
for _ in torch.utils.data.DataLoader(range(600)):
    if not glob.glob("hpcfit-jobs/*/code/*.diff"): time.sleep(0.1)
time.sleep(0.5)
"""


@pytest.mark.torch
def test_an_edit_before_the_first_batch_is_named_once():
    write("train.py", STARTS_SLOWLY), write("model.py", "VERSION = 'first'")
    edited = f"commit {commit_all()[:10]} with changes to model.py"
    assert f"was starting, which may run {edited}" in hpcfit("run", "--", "train.py").stderr
    found, text = report()
    assert [each["changed"] for each in found["code"]["versions"]] == [[], ["model.py"]]
    assert text.count(edited) == 1 and f"The job may have started from {edited}" in text


def test_a_comparison_names_a_change_of_code():
    write("train.py", "1"), (commit := commit_all())
    for content in ("1", "2", "2"):
        write("train.py", content), hpcfit("run", "--", "train.py")
    jobs = sorted(Path().glob("hpcfit-jobs/local-*"), key=lambda job: job.stat().st_mtime)
    first, second = (
        json.loads(hpcfit("report", *pair, "--json").stdout)["changed"]
        for pair in (jobs[:2], jobs[1:])
    )
    [change] = first
    assert (change["key"], change["before"], second) == ("the code", f"commit {commit[:10]}", [])
    assert "with changes to train.py" in change["after"]


def test_committing_the_submitted_changes_is_no_change():
    write("model.py", "1"), write("train.py", ""), commit_all(), write("model.py", "2")
    commits = "git -c user.name=test -c user.email=test@localhost commit -qam more; sleep 1.5; true"
    assert "has changed" not in hpcfit("run", *ONE_AFTER_THE_OTHER[:5], "sh", "-c", commits).stderr
    found, text = report()
    assert found["code"]["dirty"] and len(found["code"]["versions"]) == 1
    assert "started from" not in text


def test_without_a_repository_nothing_is_recorded_and_a_snapshot_is_refused():
    write("train.py", "")
    hpcfit("run", "--", "train.py")
    assert report()[0]["code"] is None
    assert "git init" in hpcfit("run", "--snapshot", "--", "train.py", expect=2).stderr


FROZEN = """
import json, multiprocessing, os, pathlib, sys
import package, package.part, installed, new, by_finder

def in_worker(queue):
    queue.put(["submitted", package.part.VERSION])

if __name__ == "__main__":
    here = pathlib.Path(__file__).parent.parent
    seen = [each.VERSION for each in (package, package.part, installed, new, by_finder)]
    seen += [open(sys.argv[1]).read(), (here / "b.json").read_text(), (here / "data/x").read_text()]
    spawn = multiprocessing.get_context("spawn")
    spawn.Process(target=in_worker, args=[queue := spawn.Queue()]).start()
    # A tracked file that the job writes is read back as written.
    pathlib.Path("best.yaml").write_text("written")
    os.replace(pathlib.Path("best.yaml"), "b.json")
    seen += [*queue.get(), open("b.json").read(), package.part.__file__, sys.argv[0][-8:]]
    (here / "checkpoints").mkdir()
    (here / "checkpoints/seen").write_text(json.dumps(seen))
"""
EDIT = """
for file in package/*.py src/*.py mapped/*.py new.py a.yaml b.json; do echo "late(" > $file; done
rm package/part.py; echo "# late" >> run.sh; mkdir data; printf data > data/x
"""
# This is how setuptools installs a project in editable mode.
FINDER = """
import importlib.util, os, sys
class Finder:
    def find_spec(name, path, target=None):
        if name == "by_finder":
            return importlib.util.spec_from_file_location(name, os.getcwd() + "/mapped/__init__.py")
sys.meta_path.append(Finder)
"""


@pytest.mark.parametrize("start", ["package/train.py", "python -m package.train", "sh run.sh"])
def test_a_snapshot_freezes_the_code_and_leaves_data_and_results_in_place(start):
    for name in ("package/__init__", "package/part", "src/installed", "mapped/__init__"):
        write(f"{name}.py", "VERSION = 'committed'")
    write("package/train.py", FROZEN), write("run.sh", "python package/train.py $1\n")
    write("a.yaml", "early"), write("b.json", "early"), write("best.yaml", "")
    write("site/sitecustomize.py", FINDER), commit_all()
    write("package/part.py", "VERSION = 'modified'"), write("new.py", "VERSION = 'untracked'")
    job = {"command": f"{start} {{config}}", "runs": {"config": "a.yaml"}, "snapshot": True}
    write("job.json", json.dumps(job | {"setup": [f"sh {write('edit', EDIT)}"]}))
    path = os.pathsep.join(os.path.abspath(each) for each in ("src", ".", "site"))
    log = hpcfit("run", "job.json", env={"PYTHONPATH": path}).stderr
    assert json.loads(text_of("checkpoints/seen")) == [
        *("committed", "modified", "committed", "untracked", "committed"),
        *("early", "early", "data", "submitted", "modified", "written"),
        *(os.path.abspath("package/part.py"), "train.py"),
    ]
    assert "a snapshot cannot freeze run.sh" in log
    assert "a.yaml has changed" in text_of(next(Path().glob("hpcfit-jobs/*/runs/0.log")))
    assert text_of(Path(report()[0]["code"]["snapshot"], "b.json")) == "early"
    assert not list(Path().glob("package/__pycache__/*"))
    assert "hpcfit-jobs" not in subprocess.check_output(["git", "status", "--short"], text=True)


def test_a_snapshot_serves_unchanged_files_and_those_that_kept_their_size():
    write("train.py", "print(*(open(name).read() for name in ('a.yaml', 'b.yaml')))")
    write("a.yaml", "lr: 1"), write("b.yaml", "lr: 2"), commit_all()
    write("job.json", json.dumps({"setup": ["printf 'lr: 3' > b.yaml"]}))
    done = hpcfit("run", "job.json", "--snapshot", "--", "train.py")
    assert done.stdout == "lr: 1 lr: 2\n"
    assert "b.yaml has changed" in done.stderr and "a.yaml" not in done.stderr


def test_a_hangs_stack_quotes_the_snapshot():
    write("train.py", "import time\ntime.sleep(900)  # as submitted\n"), commit_all()
    write("job.json", json.dumps({"setup": ["sed -i '1i # edited' train.py"]}))
    options = "--snapshot", "--hang-timeout", "2s", "--on-hang", "stop"
    log = hpcfit("run", "job.json", *options, "--", "train.py", expect=None).stderr
    assert "train.py:2 in <module>: time.sleep(900)  # as submitted" in log


def run_edited(script, edit, *options):
    """Commit the project, and run the script from a snapshot after a shell has made the edit."""
    write("train.py", script), write("job.json", json.dumps({"setup": [edit]}))
    if not os.path.exists(".git"):
        commit_all()
    return hpcfit("run", "job.json", "--snapshot", *options, "--", "train.py")


OTHER_READS = """
import importlib.util, inspect, os, pkgutil, runpy, shutil
import added.inner, gone.inner, alias, package
spec = importlib.util.spec_from_file_location("config", "config.py")
spec.loader.exec_module(config := importlib.util.module_from_spec(spec))
print(config.X, added.inner.X, gone.inner.X, alias.X, runpy.run_path("config.py")["X"])
print(pkgutil.get_data("package", "words.txt").decode(), open("default.yaml").read())
print(inspect.getsource(package).strip(), inspect.getsource(gone.inner).strip())
print(os.path.getsize("package/words.txt"), os.path.isfile("gone.yaml"), os.path.exists("gone.csv"))
shutil.copy2("default.yaml", "copied", follow_symlinks=False)
"""


def test_a_snapshot_serves_every_way_in_which_python_reads():
    for name in ("config", "gone/inner", "real", "package/__init__"):
        write(f"{name}.py", "X = 1")
    for name in ("package/words.txt", "real.yaml", "gone.yaml", "gone.csv"):
        write(name, "early")
    os.symlink("real.py", "alias.py"), os.symlink("real.yaml", "default.yaml"), commit_all()
    write("added/__init__.py", ""), write("added/inner.py", "X = 1")
    edit = "rm -r gone*; echo X = 222 | tee config.py real.* package/* added/*"
    assert run_edited(OTHER_READS, f"{edit} >&2").stdout.splitlines() == [
        *("1 1 1 1 1", "early early", "X = 1 X = 1", "5 True False")
    ]
    assert os.path.islink("copied")


OTHER_WRITES = """
import io, os, shutil, subprocess
os.write(os.open("low.json", os.O_WRONLY | os.O_TRUNC), b"new")
io.FileIO("raw.json", "w").write(b"new")
os.truncate("cut.json", 1)
os.remove("removed.json"), os.rename("moved.json", "elsewhere"), shutil.rmtree("cleared")
os.mkdir("next"), open("next/a.json", "w").write("new")
os.rename("best", "previous"), os.rename("next", "best")
subprocess.run("printf new | tee table.csv weights.pt edited.yaml >&2", shell=True)
for name in "low raw cut removed moved cleared/a best/a".split():
    try:
        print(open(f"{name}.json").read())
    except FileNotFoundError:
        print("none")
print(*(open(name).read() for name in ("table.csv", "weights.pt", "edited.yaml", "early.csv")))
"""


def test_a_job_reads_back_what_it_has_written_by_any_means():
    for name in ("low", "raw", "cut", "removed", "moved", "cleared/a", "best/a"):
        write(f"{name}.json", "old")
    write("table.csv", "old"), write("weights.pt", "old\0")
    write("edited.yaml", "old"), write("early.csv", "old")
    done = run_edited(OTHER_WRITES, "echo edited > early.csv; sleep 1")
    assert done.stdout.split() == [
        *("new", "new", "o", "none", "none", "none", "new"),
        *("new", "new", "old", "old"),
    ]
    assert "table.csv has changed during the run" in done.stderr


def test_a_newer_version_that_the_job_writes_over_is_kept():
    write("scores.json", "a")
    script = "before = open('scores.json').read(); open('scores.json', 'w').write(before + 'c')"
    log = run_edited(script, "printf b >> scores.json").stderr
    [kept] = Path().glob("hpcfit-jobs/*/code/newer/*/scores.json")
    assert (text_of("scores.json"), text_of(kept)) == ("ac", "ab")
    assert f"which is kept as {kept.absolute()}" in log


def test_a_snapshot_reaches_modules_that_python_imported_before_it():
    write("train.py", "import inspect, model; print(inspect.getsource(model))")
    write("model.py", "X = 1"), commit_all(), venv.create("env", symlinks=True)
    write(next(Path().glob("env/lib/*/site-packages")) / "early.pth", "import tokenize")
    python = os.path.abspath("env/bin/python")
    done = run_edited(text_of("train.py"), "echo X = 2 > model.py", "--python", python)
    assert done.stdout.strip() == "X = 1"
