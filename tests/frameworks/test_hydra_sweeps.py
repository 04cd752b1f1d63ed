"""Hydra's own multirun, beside the packed runs that hpcfit makes of the same command."""

import json
import subprocess
from pathlib import Path

from support import hpcfit, write

APP = """
import json, hydra, omegaconf
from hydra.core.hydra_config import HydraConfig

@hydra.main(version_base=None, config_path=".", config_name="config")
def main(config):
    seen = omegaconf.OmegaConf.to_container(config, resolve=True)
    json.dump(seen, open(HydraConfig.get().runtime.output_dir + "/seen.json", "w"))
    if config.data == "c":
        raise FloatingPointError("the loss is NaN")

main()
"""


def seen_in(folder):
    found = [json.loads(path.read_text()) for path in Path(folder).rglob("seen.json")]
    return sorted(found, key=lambda each: each["number"])


def test_each_run_gets_the_configuration_that_hydra_gives_it(frameworks_bin):
    write("app.py", APP)
    write("config.yaml", "opt: {lr: 1}\ndata: x\nname: x\nnumber: ${hydra:job.num}")
    sweep = "app.py", "-m", "opt.lr=range(2)", "data='a,b',c", "+sizes=[1,2],[3]", "name=${data}"
    python = frameworks_bin / "python"
    assert subprocess.run([python, *sweep]).returncode == 1
    hpcfit("run", "--python", python, "--", *sweep, expect=1)
    assert seen_in("hpcfit-jobs") == seen_in("multirun") and len(seen_in("multirun")) == 8
    runs = json.loads(hpcfit("report", "--json").stdout)["runs"]
    failed = [run["index"] for run in runs if "the loss is NaN" in (run["error"] or "")]
    assert failed == [2, 3, 6, 7] and runs[2]["values"]["data_"] == "c"
