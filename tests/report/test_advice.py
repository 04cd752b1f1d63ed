"""What leads a report, which advice it may give, and the job file that it writes."""

import json

import pytest
from report.made_jobs import MadeJob, loader, report_text
from support import hpcfit, text_of, write

from hpcfit import Job
from hpcfit.core.units import GIB, MIB

SLOW_DISK = {"wait": 0.8, "blocked": 0.95, "workers": 2}


@pytest.mark.parametrize(
    ("code", "error", "fix"),
    [
        ("import nothing", "ModuleNotFoundError: No module named 'nothing' (rank 0 on ", "`setup`"),
        ("raise OSError(24, 'Too many open files')", "OSError: [Errno 24]", "clone()"),
        ("1 / 0", "ZeroDivisionError: division by zero", None),
        ("raise SystemExit(3)", "It ended with exit status 3", None),
        ("import os; os.kill(os.getpid(), 11)", "It was killed by SIGSEGV", None),
    ],
)
def test_a_failed_job_leads_with_its_exception(code, error, fix):
    assert error in hpcfit("run", "--", write("train.py", code), expect=1).stderr.splitlines()[-1]
    report = json.loads(hpcfit("report", "--json").stdout)
    assert report["error"].startswith(error)
    assert [fix in each for each in report["advice"]] == [True] * bool(fix)
    assert hpcfit("report").stdout.splitlines()[2].startswith("Failed")


def test_the_log_tells_where_nothing_is_recorded():
    job = MadeJob(exit_code=1)
    lines = "[rank1]: KeyError: 'label'", "torch.distributed.elastic.errors.ChildFailedError: "
    write(job.folder / "log", "\n".join(lines))
    assert job.report()["error"] == "KeyError: 'label' (rank 1)"


def test_the_largest_loss_leads():
    job = MadeJob().rank(loader(0.2, restart_seconds=830)).node()
    assert "persistent_workers=True" in job.report()["advice"][0]
    assert "spends 58% of its time starting epochs" in report_text(job.folder)


def test_short_epochs_whose_workers_were_never_seen_to_compute():
    job = MadeJob().rank(loader(0.01, blocked=1, restart_seconds=830)).node()
    assert "persistent_workers=True" in job.report()["advice"][0]


def test_loaders_that_are_read_together_share_the_cores():
    job = MadeJob(workers=1).rank(*[loader(0.9, workers=1)] * 5).node()
    assert "2 workers in each of the 5 loaders" in job.report()["advice"][0]


def test_workers_fit_the_memory_that_was_really_used():
    job = MadeJob(memory="40G").rank(loader(**SLOW_DISK, sequential=False))
    job.node(worker_bytes=3 * GIB, process_bytes=10 * GIB).report()
    assert job.advised.workers == 2 + (36 - 21) // (3 * 1.25)


def test_workers_that_copy_the_dataset_get_no_more():
    job = MadeJob().rank(loader(**SLOW_DISK)).node(worker_bytes=900 * MIB, process_bytes=GIB)
    assert "workers" not in job.report()["job_yaml"]
    assert "NumPy arrays" in job.report()["advice"][0]


@pytest.mark.parametrize(
    ("keys", "steps", "offered"),
    [
        ({}, {"workers_source": "script"}, True),
        ({}, {"workers_source": "script", "workers": 0}, False),
        ({"workers_are_safe": True}, {"workers_source": "script", "workers": 0}, True),
        ({}, {"workers_source": "loader_kwargs"}, False),
        ({"override_workers": True}, {"workers_source": "script"}, False),
        ({}, {"workers_source": "variable", "kind": "batchgenerators"}, False),
    ],
)
def test_the_override_is_only_offered_where_it_applies(keys, steps, offered):
    lines = MadeJob(**keys).rank(loader(**SLOW_DISK | steps)).node().report()["job_yaml"]
    assert lines.startswith("workers:")
    assert ("override_workers" in lines) == offered


def test_with_several_ranks_a_busy_gpu_may_be_waiting():
    job = MadeJob(gpus_per_node=2).rank(loader(0.6)).rank(loader(0.6), rank=1)
    report = job.node(gpus=[(0.99, 0.8)] * 2).report()
    assert report["step_verdict"] == "input-cpu"
    assert "load-includes-waiting" in report["notes"]


@pytest.mark.torch
def test_the_next_job_has_the_advice_and_the_measured_memory():
    script = """
import time, torch
torch.multiprocessing.set_start_method("fork", force=True)
class Items:
    def __len__(self): return 60
    def __getitem__(self, index): return time.sleep(0.1) or 0
for _ in torch.utils.data.DataLoader(Items(), num_workers=2): time.sleep(0.02)
"""
    write("train.py", script)
    write("job.yaml", "# Mine.\ncommand: train.py\ntime: 2h  # enough\nenv: {A: b}\n")
    hpcfit("run", "job.yaml", "--name", "next")
    hpcfit("report", "-o", "job.yaml")
    job = Job.load("job.yaml")
    assert "# Mine." in text_of("job.yaml") and "# enough" in text_of("job.yaml")
    assert (job.name, job.time, job.env, job.launcher) == ("next", 7200, {"A": "b"}, None)
    assert job.workers > 2 and job.override_workers
    assert 64 * MIB <= job.memory_per_worker <= job.memory_per_process < 2 * GIB
    hpcfit("plan", "tamia", "job.yaml")
