"""Calling a submitted function: `python -m hpcfit.runtime.call FILE`."""

import json
import os
import pickle
import sys
import traceback
from typing import Any

from hpcfit.runtime import context


def _save(outcome: str, value: Any) -> None:
    import cloudpickle

    index = context.run_index()
    task = int(os.environ.get("NODE_RANK", context.rank())) if index is None else index
    folder = os.path.join(os.environ["HPCFIT_JOB_DIR"], "results")
    content = cloudpickle.dumps((outcome, value))
    os.makedirs(folder, exist_ok=True)
    with open(f"{folder}/{task}.partial", "wb") as file:
        file.write(content)
    os.replace(f"{folder}/{task}.partial", f"{folder}/{task}.pkl")


def main() -> None:
    with open(sys.argv.pop(1), "rb") as file:
        header, payload = json.loads(file.readline()), file.read()
    sys.path[:0] = header["first_paths"]
    sys.path += header["last_paths"]
    try:
        if list(sys.version_info[:2]) != header["python"]:
            wanted = ".".join(map(str, header["python"]))
            raise RuntimeError(f"a function sent from Python {wanted} needs it in the job too")
        function, args, kwargs = pickle.loads(payload)
        _save("success", function(*args, **kwargs))
    except BaseException as error:
        if isinstance(error, SystemExit) and not error.code:
            _save("success", None)
        else:
            _save("error", traceback.format_exc())
        raise


if __name__ == "__main__":
    main()
