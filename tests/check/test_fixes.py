"""Every fix, made by hand or by --fix, removes its finding and brings no other."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from check.linting import FULL, HALF, ONE, RUN, STATIC, TASKS, TWO, codes, findings, script, spelt
from support import hpcfit, write

from hpcfit.check.fixes import fixed
from hpcfit.check.rules import RULES
from hpcfit.check.sbatch.reading import Cluster
from hpcfit.model.node import Node

OLD = Cluster(release=(22, 5))  # where the most rules apply
CLUSTERS = {
    "master-not-task-zero": Cluster(release=(26, 5)),
    "request-exceeds-node": OLD._replace(node=Node.load("tamia")),
    "request-breaks-site-rule": OLD._replace(node=Node.load("tamia")),
}
C = "--cpus-per-task=$SLURM_CPUS_PER_TASK"
PORT = "$((20000 + SLURM_JOB_ID % 10000))"
MEET = f"--nnodes=2 --rdzv-backend=c10d --rdzv-endpoint=$(hostname):{PORT}"
ASK = "MASTER_ADDR=$(srun --output=0 hostname)"
NODES = TWO + " -c 16"

# In ⟨bad|good⟩, the good side is quoted from the fix. Where a fix is in words, they come last.
FOLLOWED = [
    ("byte-order-mark", None, "⟨\ufeff|⟩#!/bin/bash\n#SBATCH -t 5\n"),
    ("crlf-line-endings", "-t 5⟨\r|⟩", ""),
    ("missing-shebang", None, "⟨|#!/bin/bash\n⟩#SBATCH -t 5\n"),
    ("pasted-character", "-G1 ⟨–c8|-c8⟩", "python t.py"),
    ("unfilled-placeholder", "-A ⟨<project>|curie⟩", "", "your own value"),
    ("misspelt-directive", "-c 8", "⟨#sbatch|#SBATCH⟩ -G1\npython t.py"),
    ("malformed-directive", "-G1 ⟨-cpus-per-task|--cpus-per-task⟩=8", "python t.py"),
    ("unknown-option", "-G1 ⟨--cpus|--cpus-per-task⟩=8", "python t.py"),
    ("invalid-value", "⟨--mem=1.5G|--mem=1536M⟩", ""),
    ("conflicting-options", "-N2 ⟨--gpus=1|--gpus-per-node=1⟩ -c 8", ""),
    ("conflicting-memory-options", "--mem=8G⟨ --mem-per-cpu=1G|⟩", ""),
    ("directive-after-command", "-c 2⟨| -t 5⟩", "date\n⟨#SBATCH -t 5|⟩", "move every"),
    ("variable-in-directive", "-o ⟨$SLURM_JOB_ID|%j⟩.out", ""),
    ("log-folder-missing", "-o ⟨%j/|⟩log", ""),
    (
        "unset-slurm-variable",
        "-n1 -t 5⟨| --cpus-per-task=8⟩",
        f"srun ⟨|{C}⟩ python t.py $SLURM_CPUS_PER_TASK",
    ),
    (
        "unset-slurm-variable",
        FULL,
        "torchrun --nproc-per-node ⟨$SLURM_GPUS|$SLURM_GPUS_ON_NODE⟩ t.py",
    ),
    ("broken-continuation", ONE, "python t.py \\\n⟨# --a \\\n|⟩ --b"),
    ("bash-syntax-error", ONE, 'python t.py "a⟨|"⟩', "close the quote"),
    ("commands-not-checked", None, "#!/bin/⟨csh|bash⟩\n#SBATCH -t 5\n./a.csh\n"),
    ("gpu-with-one-cpu", "-G2⟨| --cpus-per-task=16⟩", f"srun ⟨|{C}⟩ python t.py"),
    ("srun-cpus-not-forwarded", ONE, f"srun ⟨|{C}⟩ python t.py"),
    ("srun-cpus-not-forwarded", "-N1 -c 8", "srun -n4 ⟨|--cpus-per-task=2⟩ python t.py"),
    ("workers-exceed-cpus", "-c 16", "⟨|export OMP_NUM_THREADS=1\n⟩python t.py -j ⟨32|15⟩"),
    ("workers-exceed-cpus", "-G1⟨| --cpus-per-task=5⟩", f"srun ⟨|{C}⟩ python t.py -j 4"),
    ("limit-not-exported", FULL, f"⟨OMP_NUM_THREADS=48|export OMP_NUM_THREADS=12⟩\n{RUN}"),
    (
        "thread-oversubscription",
        FULL,
        f"export ⟨OMP_NUM_THREADS=48 MKL_NUM_THREADS=48|"
        f"OMP_NUM_THREADS=12 MKL_NUM_THREADS=12⟩\n{RUN}",
    ),
    ("threads-uncapped", "-c 32", "⟨|export OMP_NUM_THREADS=1\n⟩python t.py -j 16"),
    ("omp-binding", ONE, "export OMP_PLACES=cores\n⟨|unset⟩ ⟨|OMP_PLACES⟩\npython t.py -j 4"),
    (
        "gpu-isolated-per-task",
        "-N1 -n4 -c8 --gpus-per-task=1⟨| --gpu-bind=none⟩",
        f"srun {C} python ddp.py",
    ),
    ("container-without-gpu", ONE, "apptainer exec ⟨|--nv⟩ a.sif python t.py"),
    ("visible-devices-outside-job", ONE, "⟨CUDA_VISIBLE_DEVICES=5|⟩ python t.py"),
    (
        "ranks-exceed-gpus",
        HALF,
        "torchrun --standalone ⟨--nproc-per-node=4|--nproc-per-node=2⟩ t.py",
    ),
    ("gpus-split-unevenly", "-N2 -n4 -c8 ⟨--gpus=4|--gpus-per-node=2⟩", f"srun {C} python ddp.py"),
    ("step-exceeds-job", "-N1 -c16", "srun -n4 ⟨-c16|--cpus-per-task=4⟩ python t.py"),
    ("world-size-mismatch", FULL, "torchrun --nnodes ⟨2|$SLURM_NNODES⟩ --nproc-per-node 4 t.py"),
    (
        "missing-srun",
        NODES,
        f"⟨|srun {C} ⟩torchrun ⟨--nnodes=1 --master-addr=localhost|{MEET}⟩ --nproc-per-node=4 t.py",
    ),
    ("missing-srun", "⟨--nodes=2|--nodes=1⟩ --gres=gpu:4 -c 16", RUN),
    (
        "missing-srun",
        "-N2 --gres=gpu:2 --ntasks-per-node=2 -c 8",
        "⟨|srun --ntasks=$SLURM_NNODES --ntasks-per-node=1 --cpus-per-task=16⟩ "
        f"torchrun ⟨--standalone|{MEET}⟩ --nproc-per-node=2 t.py",
    ),
    (
        "missing-srun",
        NODES,
        f"⟨|srun {C}⟩ accelerate launch ⟨--num_processes=4|--num_machines=2 --rdzv_backend=c10d "
        f"--main_process_ip=$(hostname) --main_process_port={PORT} --num_processes=8⟩ t.py",
    ),
    (
        "missing-srun",
        NODES + " --ntasks-per-node=4",
        f"export ⟨MASTER_ADDR=localhost|{ASK}⟩\n⟨|srun {C}⟩ python t.py",
    ),
    (
        "launcher-per-task",
        "-N1 --gres=gpu:4 ⟨--ntasks-per-node=4|--ntasks-per-node=1⟩ ⟨-c8|--cpus-per-task=32⟩",
        f"srun {C} {RUN}",
    ),
    ("task-count-mismatch", "⟨-n1|⟩ --ntasks-per-node=4 --gres=gpu:4 -c8", f"srun {C} python t.py"),
    (
        "process-count-mismatch",
        FULL,
        "⟨OMP_NUM_THREADS=24|OMP_NUM_THREADS=1⟩ torchrun "
        "⟨--nproc-per-node=2|--nproc-per-node=4⟩ t.py -j ⟨24|11⟩",
    ),
    ("process-count-mismatch", NODES, f"srun {C} torchrun ⟨|{MEET}⟩ --nproc-per-node=4 t.py"),
    (
        "rank-expanded-early",
        NODES,
        f"srun {C} ⟨|bash -c '⟩torchrun {STATIC} --node-rank=$SLURM_NODEID t.py⟨|'⟩",
    ),
    (
        "constant-node-rank",
        NODES,
        f"srun {C} ⟨|bash -c '⟩torchrun {STATIC} --node-rank=⟨0|$SLURM_NODEID⟩ t.py⟨|'⟩",
    ),
    ("rendezvous-loopback", NODES, f"export ⟨MASTER_ADDR=localhost|{ASK}⟩\nsrun {C} python t.py"),
    (
        "rendezvous-loopback",
        "-N2 --gres=gpu:2 -c8",
        f"srun {C} torchrun ⟨--standalone|{MEET}⟩ --nproc-per-node=2 t.py",
    ),
    (
        "address-may-be-loopback",
        NODES,
        f"export ⟨MASTER_ADDR=$(hostname -i)|{ASK}⟩\nsrun {C} python t.py",
    ),
    (
        "master-not-task-zero",
        "-N2 -n8",
        f"export ⟨MASTER_ADDR=$(hostname)|{ASK}⟩\nsrun python t.py",
    ),
    ("fixed-port-shared-node", HALF, f"deepspeed --master_port ⟨29500|{PORT}⟩ t.py"),
    (
        "shm-exceeds-memory",
        "--mem=⟨8|108⟩G",
        "fallocate -l 100G /dev/shm/a",
        "add 100G to the memory",
    ),
    ("gpus-left-idle", "-c8 -G⟨4|1⟩", "⟨CUDA_VISIBLE_DEVICES=0 |⟩python t.py", "ask for 1 GPU"),
    ("gpus-left-idle", FULL, "python t.py trainer.⟨devices=2|devices=4⟩"),
    ("cpus-left-idle", TASKS + " -c8", f"srun -n1 ⟨-c8|--cpus-per-task=32⟩ {RUN}"),
    ("nodes-left-idle", "⟨-N2|--nodes=1⟩ -c8", "python train.py"),
    ("nodes-left-idle", "-N2 -c8", f"⟨|srun {C}⟩ python train.py"),
    ("ranks-exceed-cpus", FULL, f"srun ⟨-c1|--cpus-per-task=48⟩ {RUN}"),
    ("ranks-exceed-cpus", "-N1 --mem=8G⟨| --cpus-per-task=4⟩", RUN),
    (
        "training-repeated-per-task",
        "-N1 --gres=gpu:1 ⟨-n8|--cpus-per-task=8⟩",
        f"srun ⟨|{C}⟩ python t.py",
    ),
    ("gpus-not-requested", "-c8⟨| --gpus-per-node=1⟩", "python t.py --device cuda"),
    ("ssh-without-command", "-N2", "⟨ssh n2\n|srun --ntasks-per-node=1 ⟩mkdir /tmp/a"),
    ("failure-hidden", ONE, "⟨|set -eo pipefail\n⟩python t.py | tee log\ndate"),
    ("failure-hidden", ONE, "python t.py\n⟨|status=$?\n⟩date\n⟨|exit $status⟩"),
    ("fast-network-off", NODES, f"⟨export NCCL_IB_DISABLE=1|⟩\nsrun {C} python t.py"),
    ("debug-setting-on", ONE, "⟨CUDA_LAUNCH_BLOCKING=1 |⟩python t.py"),
    ("background-without-wait", ONE, "python t.py &\n⟨|wait⟩"),
    ("signal-not-delivered", ONE + " --signal=USR1", f"⟨|srun {C}⟩ python t.py"),
    (
        "signal-not-delivered",
        FULL + " --signal=⟨|B:⟩USR1",
        f"⟨|trap 'touch stop' USR1\n⟩{RUN}⟨| &\nwait⟩",
        "write B:USR1, trap USR1, and start the training with &",
    ),
    (
        "signal-kills-launcher",
        FULL + " --signal=⟨|B:⟩USR1",
        f"⟨|trap 'touch stop' USR1\n⟩srun {C} {RUN}⟨| &\nwait⟩",
        "write B:USR1, trap it to touch a file",
    ),
    ("request-exceeds-node", "-N1 -n4 --gres=gpu:4 ⟨-c48|--cpus-per-task=12⟩", ""),
    ("request-breaks-site-rule", "--gres=gpu:4 ⟨-t 3-0|--time=1-00:00:00⟩", ""),
]


@pytest.mark.parametrize("case", FOLLOWED, ids=lambda case: case[0])
def test_following_the_fix(case):
    code, header, body, *words = case
    source, cluster = script(header, body), CLUSTERS.get(code, OLD)
    (finding,) = findings(spelt(source, 0), *cluster)
    assert finding.code == code
    written = [edit.split("⟩")[0].split("|", 1)[1].strip() for edit in source.split("⟨")[1:]]
    for quoted in words or written:
        assert quoted in finding.fix
    assert codes(spelt(source, 1), *cluster) == []


def test_every_rules_fix_is_followed():
    assert {case[0] for case in FOLLOWED} == {rule.code for rule in RULES}


@pytest.mark.parametrize(
    ("header", "body"),
    [
        ('⟨—time 12h|--time 12:00:00⟩ --mem⟨ = 0.5GiB|=512M⟩ --job⟨_|-⟩name=⟨“a b”|"a b"⟩', ""),
        ("-o ⟨${SLURM_JOB_NAME}|%x⟩-⟨$SLURM_JOB_ID|%j⟩.out", ""),
        ("-c 2", "⟨|#SBATCH -t 5\n#SBATCH -p a # b\n⟩set -e\n⟨#SBATCH -t 5\n#SBATCH -p a # b\n|⟩"),
        (ONE, f"⟨|export ⟩OMP_NUM_THREADS=2 # few\ntime srun⟨| {C}⟩ \\\n python t.py"),
        (ONE, "⟨|export ⟩OMP_NUM_THREADS=2 MKL_NUM_THREADS=2\npython t.py"),
        (ONE, "python t.py \\⟨ |⟩\n  ⟨# --a \\|`# --a` \\⟩\n  --b"),
        (ONE, "singularity exec⟨| --nv⟩ a.sif python t.py $SLURM_⟨NUM_NODES|JOB_NUM_NODES⟩"),
        # These could mean something else, so they stay.
        ("--partiton=a -A <project> --hold=no", ""),
        ("-t 5", "date\n#SBATCH -t 6"),
        (ONE, "python t.py\n#SBATCH -t 6"),
        (ONE, "python t.py\n --old 1\npython u.py \\\n\n --old 1\ntar –xzf a"),
        (FULL, f"OMP_NUM_THREADS=48\n{RUN}"),
        (ONE, "EPOCHS=90 OMP_NUM_THREADS=2\npython t.py $EPOCHS"),
        (ONE, "OMP_NUM_THREADS=2 DATA=/a OUT=$DATA/b\npython t.py $OUT"),
        ("-o ${SLURM_JOB_NAME:-train}.out", ""),
        ("--cpus-per-taks=2", "srun python t.py"),
        ("-t 5", "srun python t.py\n#SBATCH -c 2"),
        ("-N1 -n4 -c2", "srun -n1 python t.py"),
        (ONE, "srun python t.py # hpcfit: ignore[srun-cpus-not-forwarded]"),
        (ONE, "echo srun it; srun python t.py"),
        (ONE, "sbatch <<END\n#!/bin/bash\n#SBATCH -c 2\nsrun python t.py\nEND"),
    ],
)
def test_what_is_fixed_and_what_is_left(header, body):
    before, after = (spelt(script(header, body), side) for side in (0, 1))
    assert fixed(before, OLD) == after
    assert codes(before, *OLD) or "ignore" in body
    assert before == after or codes(after, *OLD) == []


def test_a_comment_in_a_fixed_command_is_still_a_comment():
    source = fixed("printf '<%s>' a \\ # one\n  # --b \\\n  --c\n", OLD)
    assert "one" in source
    assert subprocess.run(["bash", "-c", source], capture_output=True).stdout == b"<a><--c>"


FAULTY = b"#!/bin/bash\n# caf\xe9 \x0c \n#SBATCH -t 2h\t\n#SBATCH -A <a>\necho 'a\rb'"


def test_fix_changes_nothing_else_and_keeps_every_backup():
    Path("real.sh").write_bytes(FAULTY)
    Path("real.sh").chmod(0o750)
    Path("job.sh").symlink_to("real.sh")
    write("job.sh.bak", "older")
    done = hpcfit("check", "job.sh", "--fix", "--json", expect=1)
    assert [finding["code"] for finding in json.loads(done.stdout)] == ["unfilled-placeholder"]
    assert Path("real.sh").read_bytes() == FAULTY.replace(b"2h", b"02:00:00")
    assert Path("job.sh").is_symlink() and Path("real.sh").stat().st_mode & 0o777 == 0o750
    assert (Path("job.sh.bak").read_text(), Path("job.sh.bak.1").read_bytes()) == ("older", FAULTY)
    assert "job.sh.bak.1" in done.stderr
    hpcfit("check", "job.sh", "--fix", expect=1)
    assert len(os.listdir()) == 4


def test_a_script_from_windows():
    Path("job.sh").write_bytes("#!/bin/bash\r\n#SBATCH -J é\r\n".encode("utf-16"))
    found = json.loads(hpcfit("check", "job.sh", "--json", expect=1).stdout)
    assert [(f["code"], f["fixable"]) for f in found] == [
        ("byte-order-mark", True),
        ("crlf-line-endings", True),
    ]
    hpcfit("check", "job.sh", "--fix")
    assert Path("job.sh").read_bytes() == "#!/bin/bash\n#SBATCH -J é\n".encode()


def test_the_diff_is_a_patch_for_the_same_fixes():
    source = "#!/bin/bash\n#SBATCH -c 2\nOMP_NUM_THREADS=2\npython t.py"
    path = write("job.sh", source)
    patch = hpcfit("check", "job.sh", "--diff", "--add-env", expect=1).stdout
    assert path.read_text() == source and os.listdir() == ["job.sh"]
    subprocess.run(["git", "apply", "-p0"], input=patch, text=True, check=True)
    hpcfit("check", write("other.sh", source), "--fix", "--add-env")
    assert path.read_text() == Path("other.sh").read_text()
    assert path.read_text().endswith('export OMP_NUM_THREADS=2\neval "$(hpcfit env)"\npython t.py')


@pytest.mark.parametrize("options", [["--add-env"], ["--diff", "--fix"], ["--diff", "--json"]])
def test_options_that_do_not_go_together(options):
    assert "Fix:" in hpcfit("check", write("job.sh", "date\n"), *options, expect=2).stderr
