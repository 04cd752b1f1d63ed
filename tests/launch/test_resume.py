"""`--resume` matches runs by their values."""

import json
import re
from pathlib import Path

from support import hpcfit, text_of, write

TRAINING = """
import os, sys
value, folder = sys.argv[1:]
print(value, os.path.basename(folder), file=open("started", "a"), flush=True)
if value in open("broken").read():
    raise ValueError(f"{value} is broken")
"""


def run(values=None, broken="", resume=None, expect=0):
    """Return the job's name, and the value and folder of each run that it started."""
    write("broken", broken), write("started", ""), write("train.py", TRAINING)
    job = {"command": "train.py {value} {run_dir}", "runs": [{"value": v} for v in values or ""]}
    words = [write("job.json", json.dumps(job))] if values else []
    before = set(Path().glob("hpcfit-jobs/local-*"))
    done = hpcfit("run", *words, *(["--resume", resume] if resume else []), expect=expect)
    new = set(Path().glob("hpcfit-jobs/local-*")) - before
    return new.pop().name if new else done.stderr, sorted(text_of("started").splitlines())


def test_an_edited_list_starts_what_is_new_or_unfinished():
    first, _ = run("abcd", broken="bc", expect=1)
    second, started = run("edba", broken="e", resume=first, expect=1)
    assert started == ["b run-1", "e run-4"]

    # The first job's name still serves, and neither the command nor the list is needed.
    third, started = run(resume=first)
    assert started == ["e run-4"]
    said, started = run(resume=third)
    assert "has succeeded" in said and not started

    # A run that was taken out of the list is still unfinished when it comes back.
    fourth, started = run("caa", resume=second)
    assert started == ["a run-5", "c run-2"]
    runs = json.loads(hpcfit("report", "--json").stdout)["runs"]
    assert [(each["values"]["value"], each["job"]) for each in runs] == list(
        zip("abcdea", [first, second, fourth, first, third, fourth], strict=True)
    )
    assert {each["state"] for each in runs} == {"succeeded"}
    table = hpcfit("report", first).stdout
    assert re.search(r"1 +b +failed .*ValueError: b is broken", table) and "c is broken" in table


def test_other_names_are_refused_and_a_number_may_grow():
    first, _ = run("ab", broken="a", expect=1)
    refused = hpcfit("run", "--resume", first, "--runs", 3, expect=2).stderr
    assert "have value, and these have only numbers" in refused
    hpcfit("run", "--runs", 2, "--", "train.py", "n{index}", "{run_dir}")
    write("started", "")
    hpcfit("run", "--runs", 3, "--resume", json.loads(hpcfit("report", "--json").stdout)["job"])
    assert text_of("started") == "n2 run-2\n"
