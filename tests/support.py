"""Running hpcfit as a user does."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
EXAMPLES = ROOT / "examples"
PROBE = ROOT / "tests" / "probe.py"


def hpcfit(*args, expect=0, env=None, timeout=240, **options):
    """Run the command in the current folder, and check its exit status unless `expect` is None."""
    done = subprocess.run(
        [sys.executable, "-m", "hpcfit", *map(str, args)],
        capture_output=True,
        text=True,
        env={**os.environ, **(env or {})},
        timeout=timeout,
        **options,
    )
    assert expect in (None, done.returncode), f"exit {done.returncode}\n{done.stdout}{done.stderr}"
    return done


def eventually(condition, timeout=90):
    """Wait for a condition, and return its value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.1)
    return value


def write(name, text):
    path = Path(name).absolute()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def lab_node(extra=""):
    """A node file for the private Slurm's `gpu` partition."""
    return write("node.yaml", f"cores: 48\nsockets: 2\nmemory: 500000M\ngpus: 4\n{extra}")


def alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def text_of(path):
    """A file's text, or nothing while it does not exist."""
    return Path(path).read_text() if Path(path).exists() else ""


def seen(number=None):
    """What the probes wrote down, by rank or run; with a number, waits for that many."""
    if number is not None:
        eventually(lambda: len(list(Path("seen").glob("*.json"))) >= number)
    records = [json.loads(path.read_text()) for path in Path("seen").glob("*.json")]
    return sorted(records, key=lambda record: (record["me"], record["time"]))


def commit_all():
    """Make the current folder a repository if it is none, and commit its files."""
    author = "-c", "user.name=test", "-c", "user.email=test@localhost"
    for words in (("init", "-q"), ("add", "-A"), (*author, "commit", "-qm", "work")):
        subprocess.run(["git", *words], check=True)
    return subprocess.check_output(["git", "rev-parse", "HEAD"], text=True).strip()
