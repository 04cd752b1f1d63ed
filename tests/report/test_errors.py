"""A failure leads with the first error, and gets a fix only if one is known."""

import pytest
from report.made_jobs import START, MadeJob, report_json, write_record
from support import hpcfit, write

from hpcfit.report.errors.known import KNOWN_ERRORS

TWO_RANKS = "run", "--processes-per-node", 2, "--cores-per-process", 1, "--"


def crashed(text):
    job = MadeJob(exit_code=1)
    (job.folder / "messages").mkdir()
    message = {"who": "rank 3", "attempt": 0, "saved": START, "host": "n7", "crash": {"text": text}}
    write_record(job.folder / "messages" / "n7.0.1.json", message)
    return job.report()


@pytest.mark.parametrize(
    ("text", "fix"),
    [
        ("ImportError: /u/.triton/cache/ab/k.so: cannot open: Stale file handle", "TRITON_CACHE"),
        ("FileNotFoundError: [Errno 2] No such file: '/u/.triton/cache/ab/k.tmp'", "TRITON_CACHE"),
        ("CommError: Run initialization has timed out after 30 sec", "WANDB_MODE=offline"),
        ("URLError: <urlopen error [Errno 110] Connection timed out>", "on a login node"),
        ("LocalEntryNotFoundError: the file is not in the cache", "on a login node"),
        ("OSError: [Errno 122] Disk quota exceeded: '/u/.cache/x'", "HF_HOME"),
        ("OSError: [Errno 37] No locks available", "no file locks"),
        ("RuntimeError: CUDA error: uncorrectable ECC error encountered", "{exclude: n7}"),
        ("RuntimeError: CUDA error: out of memory", "smaller batch"),
        ("RuntimeError: CUDA error: device-side assert triggered", "out of range"),
        ("RuntimeError: PytorchStreamReader failed reading zip archive: no end", "the one before"),
        ("RuntimeError: CUDA error: misaligned address", None),
        ("ImportError: libfoo.so: undefined symbol: bar", None),
        ("TimeoutError: the database timed out", None),
    ],
)
def test_known_errors_get_their_fix_and_others_none(text, fix):
    report = crashed(text)
    assert report["error"] == f"{text} (rank 3 on n7)" and report["verdict"] is None
    assert [fix in each for each in report["advice"]] == [True] * bool(fix)


def test_a_spawned_ranks_error_is_not_blamed_on_its_parent():
    text = "ProcessRaisedException: \n\n-- Process 1 terminated with the following error:\n"
    text += "Traceback (most recent call last):\n  File 'train.py'\nKeyError: 'label'"
    assert crashed(text)["error"] == "KeyError: 'label' (rank 1 on n7)"


def test_no_row_of_the_table_is_hidden_by_an_earlier_one():
    for known in KNOWN_ERRORS:
        for sign in known.signs:
            assert next(e for e in KNOWN_ERRORS if e.found_in(sign.replace("…", " "))) == known


@pytest.mark.parametrize(
    ("log", "error", "fix"),
    [
        (
            "[rank1]:[E101 ProcessGroupNCCL.cpp:1] [Rank 1] Watchdog caught collective operation "
            "timeout: WorkNCCL(SeqNum=9)\n[rank0]: RuntimeError: Connection closed by peer",
            "NCCL's watchdog ended the rank: Watchdog caught collective operation timeout: "
            "WorkNCCL(SeqNum=9) (rank 1)",
            "rank 0 was alive and still setting up",
        ),
        (
            "CondaError: Run 'conda init' before 'conda activate'\n"
            + "progress\n" * 5000
            + "ModuleNotFoundError: No module named 'timm'",
            "`conda activate` failed: CondaError: Run 'conda init' before 'conda activate'",
            "conda.sh",
        ),
        (
            "CondaError: Run 'conda init' before 'conda activate'\nKeyError: 'label'",
            "KeyError: 'label'",
            None,
        ),
        (
            "srun: error: n2: task 1: Segmentation fault (core dumped)",
            "It was killed by a signal: Segmentation fault (rank 1 on n2)",
            None,
        ),
    ],
    ids=["watchdog", "conda", "conda-is-not-to-blame", "srun"],
)
def test_errors_that_only_the_log_has(log, error, fix):
    job = MadeJob(exit_code=1, gpus_per_node=2, launcher="srun")
    write(job.folder / "log", log)
    report = job.report()
    assert report["error"] == error
    assert [fix in each for each in report["advice"]] == [True] * bool(fix)


@pytest.mark.torch
def test_the_rank_that_dies_of_a_signal_is_blamed_and_not_its_peer():
    code = """
import os, resource, torch
torch.distributed.init_process_group("gloo")
torch.distributed.barrier()
if os.environ["RANK"] == "1":
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0)), os.kill(os.getpid(), 11)
torch.distributed.barrier()
"""
    hpcfit(*TWO_RANKS, write("train.py", code), expect=1)
    error = report_json()["error"]
    assert error.startswith("It was killed by SIGSEGV") and "(rank 1 on " in error


@pytest.mark.torch
def test_a_misspelt_script_is_named_in_place_of_torchruns_banner():
    write("job.yaml", "setup: ['true']")  # With a setup, the script cannot be looked for before.
    hpcfit(TWO_RANKS[0], "job.yaml", *TWO_RANKS[1:], "trian.py", expect=1)
    report = report_json()
    assert "can't open file" in report["error"] and "trian.py" in report["error"]
    assert "script's name" in report["advice"][0]


def test_a_warning_after_the_error_does_not_replace_it():
    code = """
from hpcfit.core.notes import warn
from hpcfit.runtime.messages import note_crash
warn("one before"), note_crash(ValueError("no such split")), warn("one after")
raise SystemExit(1)
"""
    hpcfit("run", "--", write("train.py", code), expect=1)
    assert "ValueError: no such split" in report_json()["error"]
    shown = hpcfit("report").stdout
    assert shown.count("one before") == shown.count("one after") == 1
