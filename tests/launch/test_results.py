"""Where results go, and what staging says at the end."""

import json
import os
import subprocess
import tempfile
from itertools import product
from pathlib import Path

import pytest
from support import alive, eventually, hpcfit, text_of, write


def python(code):
    return "python", "-c", f"import os, sys; from pathlib import Path; {code}"


def test_each_run_has_a_folder_that_outlives_resume():
    code = "Path(sys.argv[1], 'log').open('a').write(' '.join(sys.argv[2:]) + ';')"
    code += "; assert sys.argv[1] == os.environ['HPCFIT_RUN_DIR']"
    code += "; sys.exit(os.path.exists('bad' + sys.argv[2]))"
    job = (
        "--runs",
        2,
        "--resume-args",
        "--from {index}",
        "--",
        *python(code),
        "{run_dir}",
        "{index}",
    )
    write("bad1", "")
    hpcfit("run", *job, expect=1)
    [first] = Path("hpcfit-jobs").glob("local-*")
    hpcfit("run", "--resume", first.name, *job, expect=1)
    os.unlink("bad1")
    hpcfit(
        "run", "--resume", max(Path("hpcfit-jobs").glob("local-*"), key=os.path.getmtime).name, *job
    )
    logs = [text_of(path) for path in sorted(Path("hpcfit-jobs").glob("*/run-*/log"))]
    assert logs == ["0;", "1;1 --from 1;1 --from 1;"]


def test_one_training_has_a_folder_that_only_stays_if_it_is_used():
    hpcfit("run", "--", *python("assert not os.listdir(os.environ['HPCFIT_RUN_DIR'])"))
    assert not list(Path("hpcfit-jobs").glob("*/run-0"))
    hpcfit("run", "--", "touch", "{run_dir}/a")
    assert len(list(Path("hpcfit-jobs").glob("*/run-0/a"))) == 1


def test_a_named_value_keeps_the_name():
    write("job.yaml", "runs: [{run_dir: mine}]\ncommand: touch {run_dir}")
    hpcfit("run", "job.yaml")
    assert Path("mine").exists()


@pytest.mark.parametrize(
    ("code", "warned"),
    [
        ("open('best.pt', 'w')", True),
        ("open(t := str(os.getpid()), 'w'); os.replace(t, 'best.pt')", True),
        pytest.param("import torch; torch.save(1, 'best.pt')", True, marks=pytest.mark.torch),
        ("open('results.csv', 'a')", False),
        ("open(os.environ['HPCFIT_RUN_DIR'] + '/best.pt', 'w')", False),
    ],
)
def test_runs_that_write_the_same_file_are_named(code, warned):
    hpcfit("run", "--runs", 2, "--", *python(code), "{index}")
    notes = json.loads(hpcfit("report", "--json").stdout)["notes"]
    assert any(f"both write {os.getcwd()}/" in note["message"] for note in notes) == warned


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("open('data/a.bin').read()", "read nothing of the copy"),
        ("open(sys.argv[1] + '/data.yaml').read()", "read only data.yaml of the copy"),
        ("open(sys.argv[1] + '/a.bin').read()", None),
        ("sys.exit(3)", None),
    ],
)
def test_staging_says_when_it_was_useless(code, words):
    write("data/a.bin", "x" * 1000), write("data/data.yaml", "path: /elsewhere")
    said = hpcfit("run", "--data", "data", "--", *python(code), "{data}", expect=None).stderr
    assert words in said if words else "useless" not in said


WRITES = (
    "os.chdir(sys.argv[1]); os.mkdir('sub'); Path('sub/splits.json').write_text('[]')"
    "; Path('a').write_text('new'); Path('big').write_text('x' * (40 << 20))"
    "; [Path(str(n)).touch() for n in range(300)]; Path('../out').write_text('beside')"
    "; os.chmod('same', 0o600)"
)


def test_all_that_was_written_into_the_copy_is_kept():
    write("data/a", "old"), write("data/same", "old")
    done = hpcfit("run", "--data", "data", "--", *python(WRITES), "{data}")
    [kept] = Path("hpcfit-jobs").glob("*/written-to-data")
    names = "sub/splits.json", "a", "beside-the-data/out", "same"
    assert [text_of(kept / name) for name in names] == ["[]", "new", "beside", ""]
    assert len(text_of(kept / "big")) == 40 << 20 and (kept / "299").exists()
    assert "wrote big, ../out, a and 301 other files (40M)" in done.stderr


def test_a_file_that_cannot_be_kept_fails_the_job():
    write("data/a", "old")
    code = "Path(os.environ['HPCFIT_JOB_DIR'], 'written-to-data').touch()"
    code += "; Path(sys.argv[1], 'best.pt').touch()"
    hpcfit("run", "--data", "data", "--", *python(code), "{data}", expect=1)
    assert "best.pt (0B) went with" in json.loads(hpcfit("report", "--json").stdout)["error"]


LISTS = """
import glob, json, os, pathlib, subprocess, sys
os.chdir(sys.argv[1])
found = [os.listdir("a"), os.listdir(os.open("a", 0)), [each.name for each in os.scandir("a")]]
found += [glob.glob("*", root_dir="a"), [each.name for each in pathlib.Path("a").iterdir()]]
print(json.dumps([found, list(os.walk(".")), subprocess.getoutput("ls -UbR")]))
"""


@pytest.mark.parametrize("preload", ["ram", "disk"])
def test_a_copy_lists_as_its_source_and_an_archive_sorted(preload, monkeypatch, tmp_path):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    with tempfile.TemporaryDirectory(dir="/dev/shm") as source:  # Its order is not the disk's.
        for name in [*map(str, range(99)), " odd\n\\é ", "-x"]:
            write(f"{source}/a/{name}", ""), write(f"{source}/{name}/b", "")
        script = write("lists.py", LISTS)
        plain = json.loads(subprocess.check_output(["python", script, source]))
        subprocess.run(["tar", "-cf", "data.tar", "-C", source, "."], check=True)
        rest = "--preload", preload, "--", script, "{data}"
        folder, archive = (
            json.loads(hpcfit("run", "--data", each, *rest).stdout) for each in (source, "data.tar")
        )
    assert folder[:2] == plain[:2] and (preload == "disk" or folder == plain)
    assert archive[0] == [sorted(plain[0][0])] * 5


@pytest.mark.parametrize("options", [(), ("--runs", 1)])
@pytest.mark.parametrize("detached", [True, False])
def test_a_final_copy_in_the_background_is_finished(options, detached):
    code = "import subprocess as s; s.Popen('sleep 4; touch copied', shell=True, stdout=s.DEVNULL"
    code += f", stderr=s.DEVNULL, start_new_session={detached})"
    hpcfit("run", *options, "--", *python(code))
    assert eventually(Path("copied").exists, 20)


def test_what_a_failed_command_has_left_is_ended_and_named():
    code = "import subprocess; print(subprocess.Popen(['sleep', '99']).pid); sys.exit(1)"
    done = hpcfit("run", "--", *python(code), expect=1)
    assert "ends what the command has left in the background: sleep 99" in done.stderr
    assert not alive(int(done.stdout))


@pytest.mark.parametrize(
    ("named", "preload"),
    [
        *product(("all", "all/Dataset001_X", "all/Dataset001_X/."), ("ram", "off")),
        ("Dataset001_X.tar", "ram"),
    ],
)
def test_nnunet_finds_its_dataset_however_it_is_named(named, preload):
    write("all/Dataset001_X/dataset.json", "{}")
    subprocess.run(["tar", "-cf", "Dataset001_X.tar", "-C", "all/Dataset001_X", "."], check=True)
    program = write(
        "nnUNetv2_train", '#!/bin/sh\nrealpath "$nnUNet_preprocessed"/Dataset001_*/dataset.json'
    )
    program.chmod(0o755)
    found = hpcfit("run", "--data", named, "--preload", preload, "--", program).stdout.strip()
    assert found.startswith("/dev/shm/" if preload == "ram" else f"{os.getcwd()}/all/")
