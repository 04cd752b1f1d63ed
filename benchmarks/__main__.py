"""Rerun every figure: `python benchmarks`, or `python benchmarks plan cache` for some."""

import subprocess
import sys
from pathlib import Path

wanted = tuple(sys.argv[1:]) or ""
files = [
    file
    for file in sorted(Path(__file__).parent.glob("[a-z]*.py"))
    if file.stem.startswith(wanted) and "from harness import" in file.read_text()
]
if not files:
    sys.exit(f"no benchmark's name starts with {' or '.join(wanted)}")
failed = [file.stem for file in files if subprocess.run([sys.executable, file]).returncode]
sys.exit(f"did not finish: {', '.join(failed)}" if failed else 0)
