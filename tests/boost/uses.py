"""Trying many uses of a library in a script, under plain `python` and with boost."""

import json
import subprocess
import sys

from support import hpcfit, write

# The script before this defines `uses`, `seen_of` for a use's result, and `draws`.
TRY_ALL = """
import json, time, warnings

found = {}
for name, use in uses.items():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            seen = seen_of(use())
        except Exception as error:
            seen = [repr(error)[:200], repr(error.__context__)]
    found[name] = seen, [(each.filename, each.lineno) for each in caught]
found["draws"] = draws()
print(json.dumps(found))
time.sleep(1)
"""


def same_with_boost(uses):
    """Check that boost changes no result, error, warning or random draw, and return them all."""
    script = write("train.py", uses + TRY_ALL)
    plain = json.loads(subprocess.check_output([sys.executable, script]))
    assert json.loads(hpcfit("run", "--boost", "--", script).stdout) == plain
    return plain


def reported_hooks():
    return {each["name"]: each for each in json.loads(hpcfit("report", "--json").stdout)["hooks"]}
