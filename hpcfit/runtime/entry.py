"""Copied to the top of a job's library as __main__.py: `python LIBRARY PART ARGUMENTS`."""

import os
import signal
import sys
from importlib import import_module

_PARTS = {
    "code": "code.recording",
    "ending": "ending",
    "monitor": "monitor.main",
    "slots": "packing.slots",
    "staged": "staged",
    "unguard": "tuning.guard",
}

if __name__ == "__main__":
    part = sys.argv.pop(1)
    if part == "passthrough":
        # Starting this Python has pinned the process. Undo its ignoring of SIGPIPE, and run the
        # command.
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        try:
            os.execvp(sys.argv[1], sys.argv[1:])
        except OSError as error:
            sys.stderr.write(f"hpcfit: cannot start {sys.argv[1]}: {error.strerror}\n")
            sys.exit(127)
    sys.exit(import_module(f"hpcfit.runtime.{_PARTS[part]}").main())
