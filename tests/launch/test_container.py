"""`container:` under a stand-in for Apptainer and, where it is installed, under the real one."""

import os
import shutil
import sys
from pathlib import Path

import pytest
from support import PROBE, hpcfit, seen, text_of, write

IMAGE_ENV = "export OPENBLAS_NUM_THREADS=64 PYTHONPATH=/image/lib INSIDE=yes"
# As in Apptainer, the image's variables win over the host's.
STAND_IN = f"""#!/bin/bash
shift
while [[ $1 == --bind ]]; do echo "$2" >>binds; shift 2; done
{IMAGE_ENV}
exec "${{@:2}}"
"""


def stand_in():
    write("bin/apptainer", STAND_IN).chmod(0o755)
    return {"PATH": f"{os.path.abspath('bin')}:{os.environ['PATH']}"}


def real():
    """An image with nothing of its own but variables; it borrows this machine's programs."""
    write("image/.singularity.d/env/90-environment.sh", IMAGE_ENV).chmod(0o755)
    borrowed = [path for path in ("/usr", "/bin", "/lib", "/lib64") if os.path.exists(path)]
    borrowed += [sys.prefix, sys.base_prefix, str(PROBE.parent)]
    for folder in [*borrowed, "/tmp", "/var/tmp", "/proc", "/sys", "/dev", "/etc", os.getcwd()]:
        Path(f"image{folder}").mkdir(parents=True, exist_ok=True)
    return {"APPTAINER_BIND": ",".join(borrowed), "APPTAINER_USERNS": "1"}


@pytest.mark.parametrize("engine", [stand_in, real] if shutil.which("apptainer") else [stand_in])
@pytest.mark.parametrize("packing", [[], ["--runs", "2"]])
def test_limits_pinning_and_data_hold_inside(engine, packing):
    write("my, data/a", "staged")
    write("job.yaml", "env: {TEXT: '`touch ran` $(touch ran)'}")
    options = ["--container", "image", "--python", sys.executable, "--data", "my, data", *packing]
    command = PROBE, "$(touch ran)", "a  b"
    done = hpcfit(
        "run", "job.yaml", *options, "--cores-per-process", "1", "--", *command, env=engine()
    )
    for record in seen(2 if packing else 1):
        env = record["env"]
        assert (env["INSIDE"], env["OPENBLAS_NUM_THREADS"]) == ("yes", "1")
        assert env["PYTHONPATH"] == f"{env['_HPCFIT_LIB']}:/image/lib"
        assert (record["argv"], env["TEXT"]) == (list(command[1:]), "`touch ran` $(touch ran)")
        assert not Path("ran").exists()
        assert record["files"] == {"a": "staged"}
        assert f"CPUs {record['cpus'][0]}" in done.stderr
        assert len(record["cpus"]) < max(2, len(os.sched_getaffinity(0)))
        assert engine is real or env["HPCFIT_DATA"] in text_of("binds").split()
