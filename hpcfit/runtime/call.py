"""Calling a submitted function: `python -m hpcfit.runtime.call FILE`."""

import json
import os
import pickle
import sys
import traceback
from typing import Any, BinaryIO

from hpcfit.core.files import replace_file
from hpcfit.runtime import context


def _task() -> int:
    """Return the index under which this call's result is saved."""
    if (index := context.run_index()) is not None:
        return index
    plan = context.job_plan()
    return int(os.environ["SLURM_NODEID"]) if plan and plan.program_starts_ranks else context.rank()


def _open(path: str) -> BinaryIO:
    try:
        return open(path, "rb")
    except OSError:  # The file is moved into the job's folder as soon as the job has an id.
        return open(context.job_folder().call, "rb")


def _read(path: str, task: int) -> tuple[dict[str, Any], bytes, bytes]:
    """Return the header, and the pickles of the function and of this task's arguments."""
    with _open(path) as file:
        header = json.loads(file.readline())
        function_bytes, *sizes = header["sizes"]
        function, own = file.read(function_bytes), task if len(sizes) > 1 else 0
        file.seek(sum(sizes[:own]), os.SEEK_CUR)
        return header, function, file.read(sizes[own])


def _save(task: int, outcome: str, value: Any) -> None:
    import cloudpickle

    path = context.job_folder().result(task)
    os.makedirs(os.path.dirname(path), exist_ok=True)
    replace_file(path, cloudpickle.dumps((outcome, value)))


def main() -> None:
    task = _task()
    header, pickled_function, arguments = _read(sys.argv.pop(1), task)
    sys.path[:0] = header["first_paths"]
    sys.path += header["last_paths"]
    try:
        if list(sys.version_info[:2]) != header["python"]:
            wanted = ".".join(map(str, header["python"]))
            raise RuntimeError(f"a function sent from Python {wanted} needs it in the job too")
        function, (args, kwargs) = pickle.loads(pickled_function), pickle.loads(arguments)
        _save(task, "success", function(*args, **kwargs))
    except BaseException as error:
        if isinstance(error, SystemExit) and not error.code:
            _save(task, "success", None)
        else:
            _save(task, "error", traceback.format_exc())
        raise


if __name__ == "__main__":
    main()
