"""What the tests of `check` share."""

from hpcfit.check.findings import check_source
from hpcfit.check.sbatch.reading import Cluster

ONE = "-c 8 --gres=gpu:1"
HALF = "-N1 -c 24 --gres=gpu:2"
FULL = "-N1 -c 48 --gres=gpu:4"
TASKS = "-N1 --ntasks-per-node=4 --gres=gpu:4"
TWO = "-N2 --gpus-per-node=4"
C10D = "--nnodes 2 --nproc_per_node 4 --rdzv_backend c10d --rdzv_endpoint $HEAD:1234"
STATIC = "--nnodes 2 --nproc_per_node 4 --master_addr $HEAD"
ACCELERATE = "accelerate launch --num_machines 2 --num_processes 8 --main_process_ip $HEAD"
RUN = "torchrun --standalone --nproc_per_node 4 t.py"
CAPPED = "export OMP_NUM_THREADS=1\n"


def script(header, body=""):
    """Without a header, the body is the whole file."""
    return body if header is None else f"#!/bin/bash\n#SBATCH {header}\n{body}\n"


def spelt(source, side):
    """One side of each ⟨bad|good⟩."""
    first, *edits = source.split("⟨")
    parts = (edit.split("⟩") for edit in edits)
    return first + "".join(choice.split("|", 1)[side] + rest for choice, rest in parts)


def findings(source, *cluster, **known):
    found, notes = check_source(source, Cluster(*cluster, **known))
    assert not notes
    return found


def codes(source, *cluster, **known):
    return [finding.code for finding in findings(source, *cluster, **known)]
