"""Calling a submitted function: `python -m hpcfit.runtime.call FILE`."""

import json
import os
import pickle
import sys
import traceback
from pathlib import Path
from typing import Any

from hpcfit.runtime import context


def _task() -> int:
    """This call's place among the job's results."""
    if (index := context.run_index()) is not None:
        return index
    plan = context.carried_plan()
    return (
        int(os.environ["SLURM_NODEID"]) if plan and plan["launcher"] == "none" else context.rank()
    )


def _read(path: str) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError:  # It is moved into the job's folder as soon as the job has an id.
        return Path(os.environ["HPCFIT_JOB_DIR"], "call.pkl").read_bytes()


def _save(task: int, outcome: str, value: Any) -> None:
    import cloudpickle

    folder = os.path.join(os.environ["HPCFIT_JOB_DIR"], "results")
    content = cloudpickle.dumps((outcome, value))
    os.makedirs(folder, exist_ok=True)
    with open(f"{folder}/{task}.partial", "wb") as file:
        file.write(content)
    os.replace(f"{folder}/{task}.partial", f"{folder}/{task}.pkl")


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
