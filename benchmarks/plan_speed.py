"""`hpcfit plan` beside a Python that only imports its libraries, and on the largest inputs."""

import sys
import tempfile
from functools import partial
from pathlib import Path

from harness import HPCFIT, compare, seconds, target

EXAMPLE = Path(__file__).parent.parent / "examples" / "node.yaml"
FLOOR = "import jinja2, yaml, pydantic\nclass Model(pydantic.BaseModel):\n    cores: int"


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        large, sweep = Path(folder, "large.yaml"), Path(folder, "sweep.yaml")
        large.write_text("cores: 1024\nsockets: 8\nmemory: 16T\ngpus: 16\n")
        sweep.write_text("runs:\n" + "".join(f"- {{seed: {seed}}}\n" for seed in range(10000)))
        commands = {
            "imports and one model": [sys.executable, "-c", FLOOR],
            "plan": [*HPCFIT, "plan", EXAMPLE],
            "plan, 10,000 runs": [*HPCFIT, "plan", EXAMPLE, "--runs", "10000"],
            "plan, 10,000 runs written out": [*HPCFIT, "plan", EXAMPLE, sweep],
            "plan, 4,096 nodes of 1,024 cores": [*HPCFIT, "plan", large, "--nodes", "4096"],
            "--help": [*HPCFIT, "--help"],
        }
        variants = {name: partial(seconds, *command) for name, command in commands.items()}
        took = compare("Planning, seconds", variants, repeats=15)
    target("plan / imports", took["plan"] / took["imports and one model"], most=2)
    target("10,000 runs / one", took["plan, 10,000 runs"] / took["plan"], most=1.2)


if __name__ == "__main__":
    main()
