"""Calling a submitted function: `python -m hpcfit.runtime.call FILE`."""

import json
import os
import pickle
import sys
import traceback
from pathlib import Path
from typing import Any

from hpcfit.core.files import replace_file
from hpcfit.runtime import context


def _task() -> int:
    """Return the index under which this call's result is saved."""
    if (index := context.run_index()) is not None:
        return index
    plan = context.job_plan()
    return int(os.environ["SLURM_NODEID"]) if plan and plan.program_starts_ranks else context.rank()


def _read(path: str) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError:  # The file is moved into the job's folder as soon as the job has an id.
        return Path(context.job_folder().call).read_bytes()


def _save(task: int, outcome: str, value: Any) -> None:
    import cloudpickle

    path = context.job_folder().result(task)
    os.makedirs(os.path.dirname(path), exist_ok=True)
    replace_file(path, cloudpickle.dumps((outcome, value)))


def main() -> None:
    first_line, _, payload = _read(sys.argv.pop(1)).partition(b"\n")
    header, task = json.loads(first_line), _task()
    sys.path[:0] = header["first_paths"]
    sys.path += header["last_paths"]
    try:
        if list(sys.version_info[:2]) != header["python"]:
            wanted = ".".join(map(str, header["python"]))
            raise RuntimeError(f"a function sent from Python {wanted} needs it in the job too")
        function, args, kwargs = pickle.loads(payload)
        _save(task, "success", function(*args, **kwargs))
    except BaseException as error:
        if isinstance(error, SystemExit) and not error.code:
            _save(task, "success", None)
        else:
            _save(task, "error", traceback.format_exc())
        raise


if __name__ == "__main__":
    main()
