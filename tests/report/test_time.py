"""Where a job's time went, what follows from that, and the views of it."""

import json
import os
import re
import shutil
import subprocess
import time
from pathlib import Path

import pytest
from PIL import Image
from report.made_jobs import START, MadeJob, loader, phases, report_json, report_text, write_record
from support import hpcfit, text_of, write

from hpcfit import Job
from hpcfit.core.units import GIB, MIB


def made(job_id="7", step=0.1, job=None, **parts):
    steps = loader(parts.get("data_wait", 0) / 600, step=step, batch_size=8)
    return MadeJob(job_id, **job or {}).attempt().rank(steps, phases=phases(**parts)).node()


@pytest.mark.parametrize(
    ("parts", "verdict", "advice"),
    [
        ({"validation": 60, "checkpoint": 30}, "fed", "fewer cores"),
        ({"checkpoint": 400}, "overhead", "Save less often"),
        ({"validation": 300, "data_wait": 100}, "overhead", "Validate less often"),
        ({"validation": 200, "data_wait": 300}, "input-cpu", "cannot feed"),
        ({"start": 500, "seconds": 99, "imports": 400}, "overhead", "imports"),
        ({"start": 500, "seconds": 99, "staging": 400}, "overhead", "staging"),
        ({"start": 500, "seconds": 99}, "overhead", "set-up"),
        ({"seconds": 200}, "overhead", "follows the training"),
        ({"compute": 200}, "overhead", "between epochs"),
    ],
)
def test_the_largest_loss_gives_the_verdict_and_the_advice(parts, verdict, advice):
    report = made(**parts).report()
    assert report["verdict"] == verdict and advice in report["advice"][0]
    assert sum(report["time"].values()) == pytest.approx(600) == report["elapsed_seconds"]
    assert {key: report["time"][key] for key in parts.keys() & report["time"].keys()} == {
        key: parts[key] for key in parts.keys() & report["time"].keys()
    }
    assert sum(report["start"].values()) == report["time"]["start"]
    assert verdict == "fed" or "cores_per_process" not in report["job_yaml"]


def test_gpu_hours_count_all_that_is_held_and_idle_gpus_are_named():
    report = made(job={"site": {"whole_nodes": True}}).report()
    assert (report["gpu_hours"], report["samples_per_second"]) == (pytest.approx(4 / 6, 1e-4), 80)
    assert "3 of 4 on n1" in report["notes"]["idle-gpu"]
    lines = report_text().splitlines()
    assert lines[2] == "Time       10 min, 0.667 GPU-hours" and lines[3].count("#") == 44


def test_one_ranks_checkpoints_hold_up_all_and_a_slow_rank_is_named():
    job = MadeJob(gpus_per_node=4).attempt()
    for rank in range(4):
        own = phases(checkpoint=200 * (rank == 0), peer_wait_seconds=0.05 * (rank != 2))
        job.rank(loader(batch_size=8), rank=rank, phases=own, host=f"n{rank // 2}")
    report = job.report()
    assert (report["time"]["checkpoint"], report["time"]["compute"]) == (200, 380)
    assert report["samples_per_second"] == 320
    assert report["notes"]["rank-works-alone"].startswith("Rank 0 on n0 was busy with checkpoints")
    assert report["notes"]["straggler"].startswith("Rank 2 on n1 computes slowly")


@pytest.mark.parametrize(
    ("ending", "limit", "longest", "advised"),
    [
        (None, "12h", None, 900),
        (None, "20m", None, 1200),
        ("TIMEOUT", "10m", None, 1200),
        ("TIMEOUT", "10m", "15m", 900),
        ("TIMEOUT", "10m", "10m", 600),
        ("CANCELLED", "12h", None, 12 * 3600),
    ],
)
def test_the_time_limit_follows_the_evidence(ending, limit, longest, advised):
    job = made(job={"time": limit, "site": {"max_time": longest}})
    write(job.folder / "job.json", json.dumps({"time": limit}))
    write_record(job.folder / "status.json", {"exit_code": 0, "ended_by_slurm": ending})
    report = report_json("-o", "next.yaml")
    assert Job.load("next.yaml").time == advised
    assert ("--requeue" in str(report["advice"])) == (ending == "TIMEOUT")


@pytest.mark.parametrize("sizes", [range(1, 13), [1] * 6 + [12] * 6])
def test_a_trainer_that_keeps_growing_is_told_from_one_jump(sizes):
    job = MadeJob(memory="32G").attempt().rank(loader(), phases=phases()).node(points=11)
    [path] = job.folder.glob("records/node*")
    record = json.loads(path.read_text())
    for name in ("peak_trainer_bytes", "peak_memory_bytes"):
        record["timeline"][name] = [size * GIB for size in sizes]
    path.write_text(json.dumps(record))
    note = job.report()["notes"].get("trainer-memory", "")
    expected = f"by {GIB / MIB * 11 / 600:.1f}M a second", "32G are full after another 18.2 min"
    assert [each in note for each in expected] == [isinstance(sizes, range)] * 2


def test_each_attempt_has_its_cause_and_its_loss():
    job = MadeJob(requeue="restart", time="10m")
    for attempt in range(4):
        at = 1000 * attempt
        own = phases(start=at + 20, last_checkpoint=START + at + 500 if attempt else None)
        job.attempt(attempt, at, at + 600)
        job.rank(loader(), attempt=attempt, phases=own, saved=START + at + 600)
    write(job.folder / "stop.0", ""), write(job.folder / "stop.1.preempted", "")
    when = time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(START + 2600))
    write(job.folder / "log", f"*** JOB 7 ON n1 CANCELLED AT {when} DUE TO NODE FAILURE, SEE")
    report = job.report()
    assert [(each["cause"], each["unsaved_seconds"]) for each in report["attempts"]] == [
        ("time-limit", 580),
        ("preempted", 100),
        ("node-failed", 100),
        (None, 0),
    ]
    assert (report["elapsed_seconds"], report["time"]["start"]) == (2400, 80)
    assert "Attempt 2 was preempted after 10 min" in " ".join(report_text().split())


def test_a_job_file_that_was_edited_since_is_kept_as_a_backup():
    write(made().folder / "job.json", json.dumps({"command": "train.py", "env": {"LR": "1"}}))
    for rate in ("1", "2"):
        text = write("job.yaml", f"command: train.py\nenv: {{LR: '{rate}'}}\n").read_text()
        log = hpcfit("report", "-o", "job.yaml").stderr
        assert Job.load("job.yaml").env == {"LR": "1"}
        assert text_of("job.yaml.bak") == text * (rate == "2")
        assert ("differs from the job in env" in log) == (rate == "2")


def test_a_job_that_failed_while_starting_gives_no_figures_for_memory():
    job = MadeJob(exit_code=1).attempt().node(process_bytes=50 * MIB)
    write(job.folder / "job.json", "{}")
    report_text("-o", "next.yaml")
    assert "memory_per" not in text_of("next.yaml")
    job.rank(loader())
    report_text("-o", "next.yaml")
    assert Job.load("next.yaml").memory_per_process == 64 * MIB


@pytest.mark.parametrize(("exit_code", "seconds"), [(0, 60), (None, 60), (None, 600)])
def test_a_job_that_has_only_begun_is_not_told_to_give_memory_back(exit_code, seconds):
    job = MadeJob(exit_code=exit_code).rank(loader(seconds=seconds)).node(seconds=seconds)
    assert ("memory:" in job.report()["job_yaml"]) == (exit_code == 0 or seconds == 600)


def test_the_imports_of_runs_that_follow_each_other_add_up():
    job = MadeJob(runs=2, processes_per_gpu=1).attempt().node(dev_shm=3 * GIB)
    for run in range(2):
        own = phases(start=300 * run + 20, seconds=280, imports=20)
        job.rank(loader(), run=run, phases=own, saved=START + 300 * (run + 1))
    assert job.report()["start"] == {"staging": 0, "imports": 40, "setup": 0}
    assert "and 3G more in /dev/shm" in " ".join(report_text().split())


def test_two_jobs_are_compared():
    made("1", step=0.2, job={"workers": 2}, data_wait=300)
    made("2", job={"workers": 8, "boost": "decode"})
    found = json.loads(report_text(1, 2, "--json"))
    assert found["speedup"] == 2 and [each["job"] for each in found["jobs"]] == ["1", "2"]
    assert {"key": "workers", "before": 2, "after": 8} in found["changed"]
    text = " ".join(report_text(1, 2).split())
    assert "2.00 times as many samples" in text and "boost: unset → decode" in text
    MadeJob("4", workers=2).attempt()
    assert not json.loads(report_text(1, 4, "--json"))["changed"]  # Its batch size is unknown.
    write("hpcfit-jobs/3/job.sbatch", "")
    for wrong in ((1, 3), (1, 2, "--watch"), ("--worst",), ("--list", "--since", "yesterday")):
        assert "Traceback" not in hpcfit("report", *wrong, expect=2).stderr


def test_the_list_finds_the_worst_jobs():
    for day, wait in enumerate((290, 0, 110), 1):
        noon = time.mktime((2026, 3, day, 12, 0, 0, 0, 0, -1))
        os.utime(made(str(day), data_wait=wait).folder / "plan.json", (noon, noon))

    def listed(*options):
        rows = json.loads(report_text("--list", "--json", *options))
        return [(row["job"], round(row["lost_share"], 2)) for row in rows]

    assert listed("--worst") == [("2", 0.03), ("3", 0.22), ("1", 0.52)]
    assert listed("--since", "2026-03-02", "--until", "2026-03-02") == [("2", 0.03)]
    assert listed("--user", "someone-else") == []
    assert re.search(r"10 min +0.167 +52% +completed", report_text("--list"))


def test_a_browser_draws_the_bar_and_each_ranks_timeline():
    if not (browser := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    job = MadeJob(gpus_per_node=2).attempt()
    for rank in range(2):
        job.rank(loader(), rank=rank, phases=phases(start=150, seconds=450, checkpoint=150 * rank))
    report_text("--html", "page.html")
    offline = "--host-resolver-rules=MAP * ~NOTFOUND", "--disable-background-networking"
    options = "--headless", "--no-sandbox", "--window-size=1000,1200", "--screenshot=page.png"
    profile, page = f"--user-data-dir={Path.cwd()}/profile", Path("page.html").absolute().as_uri()
    subprocess.run([browser, *offline, *options, profile, page], check=True, capture_output=True)
    image = Image.open("page.png").convert("RGB")
    start, compute, checkpoint = (0x56, 0xB4, 0xE9), (0x2E, 0x9E, 0x6B), (0xB7, 0x66, 0xB0)
    bands, inside = [], False
    for y in range(image.height):
        row = [image.getpixel((x, y)) for x in range(image.width)]
        counts = [row.count(colour) for colour in (start, compute, checkpoint)]
        if sum(counts) > 500:
            bands += [] if inside else [[0, 0, 0]]
            bands[-1] = [old + new for old, new in zip(bands[-1], counts, strict=True)]
        inside = counts[0] > 100
    shares = [count / sum(band) for band in bands for count in band]
    bar = with_checkpoints = [0.25, 0.5, 0.25]
    assert shares == pytest.approx([*bar, 0.25, 0.75, 0, *with_checkpoints], abs=0.03)


PHASES = """
import importlib.util, io, json, os, pickle, sys, threading, time, torch
import slow_import
class SlowFile(io.BytesIO):
    def flush(self): time.sleep(0.8)
def batches(number): return torch.utils.data.DataLoader(range(number))
clock = dict.fromkeys(["compute", "validation", "checkpoint", "other"], 0)
def timed(part, call, *arguments):
    began = time.time(); call(*arguments); clock[part] += time.time() - began
optimizer = torch.optim.SGD([torch.ones(1, requires_grad=True)], 0.1)
for _ in batches(10): time.sleep(0.05)  # A pass over the data, before the training.
train, second, held_out = batches(21), batches(21), batches(10)
for epoch in range(2):
    timed("other", time.sleep, 1.5 * epoch)
    for step, _ in enumerate(zip(train, second)):
        optimizer.step()
        timed("compute", time.sleep, 0.05)  # As in loss.item(), after the optimizer's step.
        pickle.dumps(torch.ones(1))
        if step == 5:
            threading.Thread(target=torch.save, args=(1, SlowFile())).start()
        if step == 10:
            timed("checkpoint", torch.save, 1, SlowFile())
    for _ in held_out: timed("validation", time.sleep, 0.1)
print(json.dumps({"clock": clock}))
"""


@pytest.mark.torch
def test_a_real_training_against_its_own_clock():
    write("slow_import.py", "import time; time.sleep(1); import colorsys")
    write("data/file", "x" * 1000)
    command = "run", "--data", "data", "--", write("train.py", PHASES), "{data}"
    seen = json.loads(hpcfit(*command).stdout)
    report = report_json()
    assert {part: report["time"][part] for part in seen["clock"]} == pytest.approx(
        seen["clock"], abs=0.6
    )
    assert report["start"]["imports"] > 1.2 and report["start"]["setup"] > 0.4
    assert sum(report["time"].values()) == pytest.approx(report["elapsed_seconds"])


def test_a_compilers_cache_is_local_unless_the_script_has_chosen_its_folder():
    write("triton.py", "")
    shows = "import triton; print(os.environ['TRITON_CACHE_DIR'])"
    chooses = "os.environ.setdefault('TRITON_CACHE_DIR', 'mine')"
    ours, own = (
        hpcfit("run", "--", write("train.py", f"import os; {first}; {shows}")).stdout.strip()
        for first in ("pass", chooses)
    )
    assert os.stat(os.path.dirname(ours)).st_mode & 0o777 == 0o700 and own == "mine"
