"""Scripts for whole jobs with `decode`, and what makes their outcome certain."""

import json
import os
import textwrap

from boost.differential import encoded, picture
from support import write

# Timings must not decide what is stored, nor may a file settle between two epochs.
SITE = """
from hpcfit.runtime.hooks.imports import after_import
decode = "hpcfit.runtime.boost.decode"
after_import(f"{decode}.reading", lambda module: setattr(module, "FETCH_NS", -1e18))
after_import(f"{decode}.sources", lambda module: module.SETTLED_SECONDS.clear())
"""
# `tell()` prints the store's figures, which go with the job.
TELL = """
import json, os

def tell(**more):
    if folder := os.environ.get("_HPCFIT_NODE_DIR"):
        from hpcfit.runtime.boost.decode import statistics
        found = statistics(folder)
        told = (found._asdict() if found else {}) | more | {"folder": folder, "pid": os.getpid()}
        os.write(1, f"told {json.dumps(told)}\\n".encode())
"""


def storing_everything():
    """Variables that give the job a sitecustomize of the user's, which runs after hpcfit's."""
    site = write("site/sitecustomize.py", SITE).parent
    return {"PYTHONPATH": ":".join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))}


def script(*parts):
    return write("script.py", "".join(map(textwrap.dedent, (TELL, *parts))))


def told(output):
    return [json.loads(line[5:]) for line in output.splitlines() if line.startswith("told ")]


def boost_lines(log):
    return [line for line in log.splitlines() if line.startswith("hpcfit: boost ")]


def write_photos(number):
    for index in range(number):
        with open(f"{index}.jpg", "wb") as file:
            file.write(encoded(picture("RGB", (80, 60), index), "JPEG"))
