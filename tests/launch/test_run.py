import json
import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support import PROBE, alive, eventually, hpcfit, seen, text_of, write

STUBBORN = """
import os, subprocess, sys, time
child = subprocess.Popen(["bash", "-c", "trap '' INT TERM; sleep 300"], start_new_session=True)
open(f"pids{os.getpid()}", "w").write(f"{os.getpid()} {child.pid} {os.environ['_HPCFIT_NODE_DIR']}")
time.sleep(300)
"""


def started(number):
    eventually(lambda: sum(bool(text_of(path)) for path in Path().glob("pids*")) >= number)
    rows = [path.read_text().split() for path in Path().glob("pids*")]
    return [pid for row in rows for pid in row[:2]], Path(rows[0][2])


def command(*options):
    write("data/a", "1")
    script = write("train.py", STUBBORN)
    return [sys.executable, "-m", "hpcfit", "run", "--data", "data", *options, "--", str(script)]


@pytest.mark.parametrize(
    "options",
    [[], ["--runs", "3"], pytest.param(["--launcher", "torchrun"], marks=pytest.mark.torch)],
)
def test_ctrl_c_in_a_terminal_leaves_nothing(options):
    leader, follower = pty.openpty()
    with open("log", "w") as log:
        run = subprocess.Popen(
            ["setsid", "--ctty", "--wait", *command(*options)], stdin=follower, stderr=log
        )
    pids, folder = started(1)
    os.write(leader, b"\x03")
    assert run.wait(60) == 130
    assert "KeyboardInterrupt" in text_of("log") + "".join(map(text_of, Path().rglob("0.log")))
    assert not any(map(alive, pids + started(1)[0]))
    assert not folder.exists()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_to_hpcfit_alone_leaves_nothing(number):
    run = subprocess.Popen(command())
    pids, folder = started(1)
    run.send_signal(number)
    assert run.wait(60) == 130
    assert not any(map(alive, pids))
    assert not folder.exists()


@pytest.mark.parametrize("options", [[], ["--runs", "1"]])
def test_nothing_outlives_a_killed_hpcfit(options):
    run = subprocess.Popen(command(*options))
    pids, folder = started(1)
    run.kill()
    run.wait()
    eventually(lambda: not any(map(alive, pids)) and not folder.exists())
    [status] = eventually(lambda: list(Path().glob("hpcfit-jobs/*/status.json")))
    assert json.loads(status.read_text())["exit_code"] != 0


@pytest.mark.parametrize(
    "line",
    ["false", "cd nowhere && true", "false | cat", "true\nfalse\ntrue", "false &&\n true\ntrue"],
)
def test_a_failed_setup_line_fails_the_job(line):
    write("job.json", f'{{"setup": ["true", {line!r}, "true"]}}'.replace("'", '"'))
    named = "cd nowhere && true" if "cd" in line else "false"
    assert f"setup failed: {named}" in hpcfit("run", "job.json", "--", PROBE, expect=1).stderr
    assert seen() == []


def test_conditions_quotes_and_blocks_in_setup_are_left_as_they_are():
    lines = ["[ -f .env ] && source .env", "export A='x && y\nz'", "if true && true; then"]
    lines += ["cat >made <<END\na && b\nEND", "fi"]
    write("job.json", json.dumps({"setup": lines}))
    hpcfit("run", "job.json", "--", PROBE)
    assert (seen()[0]["env"]["A"], text_of("made")) == ("x && y\nz", "a && b\n")


def test_setup_that_bash_cannot_read_is_refused():
    write("job.yaml", 'setup: echo "oops')
    assert "job.yaml:1: setup: bash" in hpcfit("run", "job.yaml", "--", PROBE, expect=2).stderr


def test_setup_may_source_scripts_that_are_not_written_for_errexit_or_that_set_it():
    write("env.sh", "grep -q nothing /dev/null\nVALUE='a  b'\n")
    write("job.yaml", f"setup: [source env.sh, set -eu]\ncommand: {PROBE} $VALUE '$VALUE' fail=0\n")
    assert "exit status 7" in hpcfit("run", "job.yaml", expect=1).stderr
    assert seen()[0]["argv"] == ["a  b", "$VALUE", "fail=0"]


def test_the_users_names_and_folder_changes_do_not_disturb_the_script():
    write("data/a", "staged")
    write("elsewhere/data/a", "not this one")
    write("job.yaml", "setup: [output=x, cd elsewhere]\nenv: {folder: f, prefix: p}\ndata: data")
    assert "rank 0" in hpcfit("run", "job.yaml", "--", PROBE).stderr
    os.chdir("elsewhere")
    [record] = seen()
    assert (record["env"]["folder"], record["env"]["prefix"]) == ("f", "p")
    assert record["files"] == {"a": "staged"}


def test_values_build_on_each_other_and_on_the_data_to_any_depth():
    write("data/a", "")
    env = {
        "DEEP": "${LABELS}.gz",
        "ROOT": "{data}/scans",
        "LABELS": "$ROOT/labels-{index}.csv",
        "status": "final",
        "step": "${NOT_SET:-$status}",
        "BEFORE": "$GROWN",
        "GROWN": "more:$GROWN",
    }
    command = f"{PROBE} $DEEP $step ${{SEED:-1}} ${{OUT:-runs/{{index}}}}"
    write("job.json", json.dumps({"env": env, "data": "data", "runs": 2, "command": command}))
    hpcfit("run", "job.json", env={"GROWN": "some"})
    got = seen()[1]
    deep = f"{got['env']['HPCFIT_DATA']}/scans/labels-1.csv.gz"
    assert got["argv"] == [deep, "final", "1", "runs/1"]
    names = ("DEEP", "status", "step", "BEFORE", "GROWN")
    assert [got["env"][name] for name in names] == [deep, "final", "final", "some", "more:some"]


@pytest.mark.parametrize("name", ["UID", "RANDOM", "hpcfit_dir"])
def test_a_name_that_could_not_arrive_is_refused(name):
    write("job.yaml", f"env: {{{name}: 5}}")
    assert "another name" in hpcfit("run", "job.yaml", "--", PROBE, expect=2).stderr


def test_an_unset_lower_case_variable_says_how_to_write_hydras():
    write("job.yaml", f"command: {PROBE} out=${{name}}")
    before, _, after = hpcfit("run", "job.yaml", expect=1).stderr.partition("\n")
    assert "'${name}'" in before and "For Hydra" in after


def test_an_unset_variable_in_the_command_is_named():
    write("job.yaml", f"command: {PROBE} $NOT_SET/out")
    assert "NOT_SET" in hpcfit("run", "job.yaml", expect=1).stderr


def test_runs_with_named_values_fail_alone_and_resume():
    write(
        "job.yaml",
        "runs: [{lr: 1e-3}, {lr: '{index} $A'}, {lr: 0.10}]\nenv: {TAG: 'r{index}-{lr}'}",
    )
    arguments = ["--", PROBE, "--lr={lr}", "{index}", "{other}", "fail=1"]
    first = hpcfit("run", "job.yaml", *arguments, expect=1)
    assert [record["argv"][:3] for record in seen()] == [
        ["--lr=1e-3", "0", "{other}"],
        ["--lr={index} $A", "1", "{other}"],
        ["--lr=0.10", "2", "{other}"],
    ]
    assert seen()[2]["env"]["TAG"] == "r2-0.10"
    assert "2 succeeded, 1 failed" in first.stderr
    assert "1 is broken" in first.stderr

    def resume(earlier, expect):
        job_id = earlier.stderr.split("--resume ")[1].split()[0]
        return hpcfit("run", "job.yaml", "--resume", job_id, *arguments, expect=expect)

    second = resume(first, expect=1)
    write("fixed", "")
    resume(second, expect=0)
    assert [record["me"] for record in seen()] == [0, 1, 1, 1, 2]
    last = max(Path("hpcfit-jobs").glob("local-*"), key=os.path.getmtime)
    assert "every run" in hpcfit("run", "job.yaml", "--resume", last, *arguments).stderr
    refused = hpcfit("run", "--runs", "4", "--resume", last, *arguments, expect=2)
    assert "have lr, and these have only numbers" in refused.stderr
