"""Each verdict from a real workload, and what following its job.yaml lines gains.

Needs two idle cores. The step sleeps in place of a GPU.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import yaml
from harness import ENV, HPCFIT, compare, target

TRAINING = str(Path(__file__).with_name("report_training.py"))
# Name: the right verdict, the job, and the training's arguments.
CASES: dict[str, tuple[str, dict[str, Any], str]] = {
    "one worker": ("input-cpu", {"workers": 1}, "cpu --item 0.02 --step 0.01"),
    "slow storage": ("input-io", {"workers": 2}, "storage --item 0.04 --step 0.01"),
    "BLAS pools": ("oversubscribed", {"workers": 2, "threads_per_worker": 2}, "blas --step 0.002"),
    "98 workers": ("oversubscribed", {"workers": 98}, "cpu --item 0.002 --step 0.001"),
    "slow model": ("fed", {"workers": 2}, "cpu --item 0.002 --step 0.05"),
    "ten steps": ("too-short", {"workers": 2}, "cpu --steps 10"),
}


def run(job: dict[str, Any], arguments: str) -> tuple[float, dict[str, Any]]:
    """Steps per second as the training counts them, and the report."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "job.yaml").write_text(json.dumps({**job, "cores_per_process": 2}))
        training = [TRAINING, *arguments.split(), "--workers", "{workers}", "--seconds", "5"]
        rate, report = (
            subprocess.run(
                [*HPCFIT, *words], cwd=folder, env=ENV, capture_output=True, check=True
            ).stdout
            for words in (["run", "job.yaml", "--", *training], ["report", "--json"])
        )
    return float(rate), json.loads(report)


def demonstrate(name: str, verdict: str, job: dict[str, Any], arguments: str) -> None:
    _, report = run(job, arguments)
    lines = yaml.safe_load(report["job_yaml"]) or {}
    print(f"\n{name}: {report['verdict']}; advised {lines}")
    target(f"the verdict is {verdict}", report["step_verdict"] == verdict, least=1)
    if not lines:
        return
    variants = {
        "as it was": lambda: run(job, arguments)[0],
        "as advised": lambda: run({**job, **lines}, arguments)[0],
    }
    rates = compare("Steps per second", variants, repeats=3)
    # A fed job gives resources back, and must not lose by it.
    least = 0.98 if verdict == "fed" else 1.05
    target("as advised over as it was", rates["as advised"] / rates["as it was"], least=least)


def main(*names: str) -> None:
    for name in names or CASES:
        demonstrate(name, *CASES[name])


if __name__ == "__main__":
    main(*sys.argv[1:])
