"""Writing the tuned job, and what `plan` makes of it."""

import json
from pathlib import Path

import pytest
from support import hpcfit, write

from hpcfit import Job, Node, plan
from hpcfit.model.jobfile import write_job

KEYS = {
    "workers": 5,
    "training": {"samples": 100, "step_time": 0.25},
    "measured": {"compute_time": 1},
}


def tuned(text, output="job.yaml", keys=KEYS):
    Path("job.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    wanted = Job.checked(keys, {}).over(Job.load("job.yaml"))
    write_job(output, "job.yaml", keys, wanted)
    assert Job.load(output) == wanted
    return Path(output).read_bytes().decode()


def test_only_the_tuned_values_change():
    before = """\
# Fold 2, für Montag
account: 0123
Workers:   2   # a guess
training:
    epochs: 20  # as in the paper
    step_time: 3s

# last
setup:
- module load python
"""
    assert tuned(before) == (
        before.replace("2   #", "5   #").replace("3s\n", "0.25\n    samples: 100\n")
        + "measured:\n  compute_time: 1\n"
    )
    assert [path.name for path in Path().iterdir()] == ["job.yaml"]


@pytest.mark.parametrize(
    "text",
    [
        "name: a # kept",
        "training: {epochs: 2} # kept\n",
        "training: {}\n# kept\nworkers:\n",
        "training:\n# kept\nname: a\n",
        "workers: # kept\nname: a\n",
        "---\n# kept\nsetup: |\n  one\n  two\n",
        "  name: a\n  time: 1h # kept\n...\n",
        "name: a # kept\r\ntime: 1h\r\n",
        "\ufeffname: é😀 # kept\nworkers: 1\n",
    ],
)
def test_any_layout_keeps_its_comments(text):
    assert "# kept" in tuned(text)
    assert not Path("job.yaml.bak").exists()


def test_a_new_command_replaces_a_list():
    command = ["t.py", "{workers}", "a: b", "0123", "x\ny", "$HOME"]
    text = tuned("command:\n- old.py\n- --x\n# kept\nname: a\n", keys={"command": command})
    assert "# kept" in text


def test_json_stays_json():
    text = tuned('{\n  "name": "a",\n  "training": {"epochs": 2}\n}\n')
    assert json.loads(text)["training"] == {"epochs": 2, "samples": 100, "step_time": 0.25}


def test_a_file_in_utf_16_keeps_its_comments():
    assert "# kept" in tuned("time: 1h # kept\nmemory: 1.5G\n".encode("utf-16"))


def test_what_cannot_be_edited_is_backed_up(capfd):
    text = b"workers: &n 2\nnodes: *n # kept\n"
    tuned(text)
    assert Path("job.yaml.bak").read_bytes() == text
    assert "not its comments" in capfd.readouterr().err


def test_another_file_is_never_lost():
    write("out.yaml", "first")
    second = tuned("name: a\n", "out.yaml")
    tuned("name: b\n", "out.yaml")
    assert [Path(f"out.yaml.bak{n}").read_text() for n in ("", ".1")] == ["first", second]
    assert Path("job.yaml").read_text() == "name: b\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--budget soon", "--budget"),
        ("--budget 0", "--budget"),
        ("-o missing/job.yaml", "cannot write"),
        ("-o .", "not a plain file"),
        ("--submit node.yaml -o node.yaml", "overwrite the node file"),
    ],
)
def test_bad_input_is_refused_before_the_script_starts(arguments, message):
    write("node.yaml", "cores: 4\nmemory: 8G\n")
    assert message in hpcfit("tune", *arguments.split(), "--", "touch", "ran", expect=2).stderr
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("cpu", "wall", "workers", "codes"),
    [
        (0.3, 0.3, 4, {"enough-cores", "preload-useless"}),
        (0.3, 0.3, 2, {"too-few-workers", "preload-useless"}),
        (3.0, 3.0, 12, {"too-few-cores", "preload-useless"}),
        (0.1, 0.8, 4, {"too-few-workers", "preload-helps"}),
        (0.1, 0.8, 8, {"enough-cores", "preload-useless"}),
        (0.1, 2.0, 20, {"enough-cores", "preload-helps"}),
        (0.001, 0.001, 0, {"enough-cores", "preload-useless"}),
    ],
)
def test_what_plan_says_of_the_measurements(cpu, wall, workers, codes):
    measured = {"batch_cpu_time": cpu, "batch_wall_time": wall, "compute_time": 0.1}
    fit = plan(Node(cores=48, memory="500G", gpus=4), Job(workers=workers, measured=measured))
    assert {note.code for note in fit.notes} - {"worker-threads", "oversubscribed"} == codes


def test_times_of_a_staged_copy_say_nothing_on_preloading():
    job = Job(data={"path": "d", "size": "1G"}, measured={"batch_cpu_time": 1, "compute_time": 1})
    notes = plan(Node(cores=48, memory="500G", gpus=4), job).notes
    assert not [note for note in notes if note.code.startswith("preload")]
