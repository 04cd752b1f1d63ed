"""Every rule in many spellings. Each hit has its near miss: the same script with one edit."""

import re
from pathlib import Path

import pytest
from check.linting import (
    ACCELERATE,
    C10D,
    CAPPED,
    FULL,
    HALF,
    ONE,
    RUN,
    STATIC,
    TASKS,
    TWO,
    codes,
    findings,
    script,
    spelt,
)

from hpcfit.check.edits import apply
from hpcfit.check.findings import check_source
from hpcfit.check.rules import RULES
from hpcfit.check.sbatch.reading import Cluster
from hpcfit.model.node import Node

# In a script, ⟨bad|good⟩ marks the edit.
CASES = {
    "byte-order-mark": [(None, "⟨\ufeff|⟩#!/bin/bash\n#SBATCH -t 5\n")],
    "crlf-line-endings": [
        ("-t 10⟨\r|⟩", "python t.py"),
        (None, "#!/bin/bash⟨\r|\n⟩#SBATCH -t 5⟨\r|\n⟩"),
    ],
    "missing-shebang": [
        (None, "⟨|#!/bin/sh\n⟩#SBATCH -t 5\n"),
        (None, "⟨\n|⟩#!/bin/bash -l\n#SBATCH -t 5\n"),
        (None, "⟨|#⟩!/bin/bash\n#SBATCH -t 5\n"),
        (None, "#⟨ |⟩!/usr/bin/env bash\n#SBATCH -t 5\n"),
    ],
    "pasted-character": [
        ("⟨—|--⟩time=5 # long – really", ""),
        ("⟨–|-⟩c4", ""),
        ("--cpus⟨\u2011|-⟩per-task=4 -J 2020–21", ""),
        ("-J ⟨“a b”|'“a b”'⟩", ""),
        ("-J ⟨a\u200db|👩\u200d🎨⟩", ""),
        ("-t⟨\xa0| ⟩5", ""),
        ("-t 5", "⟨\xa0|⟩\n#SBATCH -c 2"),
        ("-t 5", "⟨python t.py|echo⟩ –-lr 1"),
        ("-t 5", "python t.py --name ⟨‘a’|'‘a’'⟩ --lr⟨\u200b|⟩ 1"),
    ],
    "unfilled-placeholder": [
        ("-A ⟨<your project>|a # <your project>⟩", ""),
        ("-t ⟨{{ hours }}|4⟩:00:00", "python t.py"),
        ("-p ⟨YOUR_PARTITION|yours⟩", ""),
        ("-A project_⟨XXXXXX|46500⟩", ""),
        ("-t 5", "python t.py ⟨<in>|<in >out⟩"),
        ("-t 5", "⟨cd /scratch/<user>/a|python t.py --end '<eos>'⟩"),
        ("-t 5", "⟨cat|cat <<EOF\n⟩ <file>\n⟨|EOF⟩"),
    ],
    "misspelt-directive": [
        ("-t 5", "⟨ |⟩#SBATCH -c 2"),
        ("-t 5", "#⟨|#⟩SBACTH -c 2"),
        ("-t 5", "#⟨|x⟩sbatch -c 2"),
        ("-t 5", "#sbatch -c 2⟨| job.sh⟩"),
        ("-t 5", "#BATCH -⟨c|t⟩ 2"),
        ("-t 5", "⟨|#⟩SBATCH -c 2\n#SBATCH -J a"),
        (None, "#!/bin/bash\n⟨|#SBATCH -t 5\n⟩# SBATCH -c 2\n"),
    ],
    "malformed-directive": [
        ("--mail-user=⟨ |⟩a@b.org", ""),
        ("--time⟨ =| ⟩5", ""),
        ("⟨-|--⟩partition=gpu", ""),
        ("⟨|--⟩gres=gpu:1", ""),
        ("-N⟨=| ⟩1", ""),
        ("-J ⟨a b|'a b'⟩", ""),
        ("-J Bob⟨'|\\'⟩s", ""),
        ("--account⟨| a⟩\n#SBATCH -t 5", ""),
        ("-J ⟨|a ⟩--time=5", ""),
        ("--hold⟨=yes|⟩", ""),
        ("-t 5 ⟨|# ⟩minutes", ""),
    ],
    "unknown-option": [
        ("--⟨partiton|partit⟩=gpu", ""),
        ("--job⟨|-⟩name a", ""),
        ("--⟨workdir|chdir⟩=/tmp", ""),
        ("--⟨ntask|tasks⟩=2", ""),
        ("--⟨cpus-per-taks|cpus-per-task⟩=8 -G1", "python t.py --workers 4"),
        ("--⟨cpu-bind=none|container-image=a.sqsh⟩", ""),
        ("--⟨checkpoint=5|requeue⟩", ""),
        ("-⟨l|L⟩ a", ""),
    ],
    "invalid-value": [
        ("-t ⟨90min|90⟩", ""),
        ("--mem ⟨4GiB|4GB⟩", ""),
        ("--gres=⟨gpu:2:a100|gpu:3090:2,lscratch:10⟩", ""),
        ("--gpus-per-node=⟨gpu:|⟩2", ""),
        ("--array=⟨9-1|1-9⟩%2", ""),
        ("-c ⟨0|1⟩", ""),
    ],
    "conflicting-options": [
        ("-G1 --cpus-per-gpu=2⟨ -c2|⟩", ""),
        ("-N2 --gpus⟨|-per-node⟩=1", ""),
        ("-N2 --gpus=⟨4|8⟩ --gpus-per-node=4", ""),
        ("--gpus-per-task=1⟨|\n# Usage: sbatch -n 4 job.sh⟩", ""),
    ],
    "log-folder-missing": [
        ("-o ⟨out|logs⟩/%j.out", "mkdir -p out"),
        ("-e logs/%j⟨/|.⟩err", ""),
        ("⟨-D logs|⟩ -o logs/a", ""),
    ],
    "broken-continuation": [
        (ONE, "python t.py \\⟨ |⟩\n --lr 1"),
        (ONE, "python t.py \\⟨ # fast|⟩\n --lr 1"),
        (ONE, "python t.py \\\n⟨\n|⟩ --lr 1"),
        (ONE, "python t.py \\\n⟨ # a\n # -b \\\n|⟩ model.depth=9"),
        (ONE, "python t.py⟨| \\⟩\n +seed=1"),
        (ONE, "python t.py --lr 1⟨| ⟩\\\n--seed 1"),
        (ONE, "nice \\⟨\t|⟩\n python t.py"),
        (ONE, "⟨date|case $1 in⟩\n -a⟨|) a=1;;\n -b) :;;\nesac⟩"),
    ],
    "bash-syntax-error": [
        (ONE, "if true; then\n python t.py⟨|\nfi⟩"),
        (ONE, "python t.py --size ⟨(1,2)|'(1,2)'⟩"),
    ],
    "commands-not-checked": [
        (None, "#!/bin/⟨tc|ba⟩sh\n#SBATCH -t 5\npython t.py\n"),
        (ONE, "python t.py\nexit\n⟨|# ⟩Bob's notes"),
        (ONE, 'DATA=⟨|/data⟩\n[ -z "$DATA" ] && exit 1\npython train.py'),
    ],
    "gpu-with-one-cpu": [
        ("--gres=gpu:1⟨| -n 4⟩", "python t.py"),
        (TASKS + "⟨| --exclusive⟩", "srun ./run.sh"),
        ("-G2 --cpus-per-gpu=⟨1|2⟩", "python t.py"),
        ("-G1", "⟨python t.py|nvidia-smi⟩"),
    ],
    "ranks-exceed-gpus": [
        (HALF, RUN + "⟨| --backend gloo⟩"),
        (HALF + "⟨| --exclusive⟩", RUN),
        (FULL, f"⟨CUDA_VISIBLE_DEVICES=0,1 |⟩{RUN}"),
        ("-N2 --gres=gpu:⟨2|4⟩ --mem=0", f"srun {ACCELERATE} --rdzv_backend c10d t.py"),
        ("-N1 -n⟨8|4⟩ --gres=gpu:4", "srun python t.py --strategy ddp"),
        (
            "-N⟨1|2⟩ --gres=gpu:4",
            "srun -N1 -n1 accelerate launch --config_file a --num_processes 8",
        ),
        (HALF, "python t.py --trainer.devices=⟨4|2⟩"),
        (HALF, "nnUNetv2_train 1 2d 0 -num_gpus ⟨4|2⟩"),
    ],
    "visible-devices-outside-job": [
        (HALF, "CUDA_VISIBLE_DEVICES=⟨2,3|0,1⟩ python t.py"),
        ("-G1", "export CUDA_VISIBLE_DEVICES=1\n⟨|srun ⟩python t.py"),
    ],
    "gpus-split-unevenly": [
        ("-N2 -n4 --gpus=4⟨| --gpus-per-task=1 --gpu-bind=none⟩", "srun python ddp.py"),
        ("-N2 -n4 --gpus=4", "srun python ⟨ddp|sweep⟩.py"),
    ],
    "step-exceeds-job": [
        ("-N2", "srun -N⟨4|2⟩ hostname"),
        ("-n2 -N1 -c4", "srun -c8 ⟨|-n1 ⟩python t.py"),
        ("-n1 -N1 -c4", "srun -c1 -n8 ⟨|--overcommit ⟩python t.py"),
        (HALF, "srun -c24 --gres=gpu:⟨4|2⟩ python t.py"),
    ],
    "world-size-mismatch": [
        ("-N⟨1|2⟩ --gres=gpu:4", f"srun torchrun {C10D} t.py"),
        (TASKS, "srun python t.py trainer.devices=⟨2|4⟩"),
        (TASKS, "srun python t.py --⟨trainer.|⟩num_nodes 2"),
        (FULL + " -n1⟨| -J bash⟩", "srun -c48 python t.py --trainer.devices 4"),
        (TASKS, "export WORLD_SIZE=⟨8|4⟩\nsrun python t.py"),
    ],
    "address-may-be-loopback": [
        (TWO, "export MASTER_ADDR=$(hostname⟨ -i|⟩)\nsrun python t.py"),
        (TWO, f"HEAD=$(srun -N1 -n1 hostname ⟨--ip-address|-f⟩)\nsrun torchrun {C10D} t.py"),
    ],
    "signal-kills-launcher": [
        ("--gres=gpu:4 --signal=⟨USR2|TERM⟩@60", f"srun {RUN}"),
        ("--signal=10", "srun torchrun ⟨|--signals-to-handle=SIGTERM,SIGUSR1 ⟩t.py"),
        ("--signal=USR1", "srun bash -c \"⟨|trap '' USR1; ⟩torchrun t.py\""),
    ],
    "limit-not-exported": [
        (FULL, f"MKL_NUM_THREADS=4⟨\n| ⟩{RUN}"),
        (FULL, f"OMP_NUM_THREADS=48\n⟨|OMP_NUM_THREADS=1; export OMP_NUM_THREADS\n⟩{RUN}"),
        (ONE, "n=2\nOMP_NUM_THREADS=$n\npython t.py⟨| --threads $OMP_NUM_THREADS⟩"),
        ("-c 32", "⟨|export ⟩OMP_NUM_THREADS=1\npython t.py data.num_workers=24"),
    ],
    "directive-after-command": [
        (ONE, "set -e\n⟨|#⟩#SBATCH -p gpu"),
        (ONE, "⟨|# ⟩module purge\n\n#SBATCH --mem 4G"),
        (ONE, "⟨:|cat >next.sh <<EOF⟩\n#SBATCH -p gpu\nEOF"),
        (ONE, "⟨:|text='⟩\n#SBATCH -p gpu\n⟨|'⟩"),
    ],
    "variable-in-directive": [
        ("-J run_⟨${LR}|1 # ${LR}⟩", ""),
        ("--nodes ⟨$1|1⟩", ""),
        ('-o "logs/⟨$(date +%F)|%j⟩.out"', ""),
        ("-e ⟨`pwd`/|⟩err", ""),
        ("--chdir=⟨~|/home/me⟩/work", ""),
        ("--⟨account|comment⟩='$PROJECT'", ""),
        ("-c ⟨$CPUS|8⟩", "python t.py --workers 4"),
    ],
    "conflicting-memory-options": [
        ("--mem=0 --⟨mem-per-cpu|mem⟩=4G", ""),
        ("-G1 --mem-per-g 9G\n⟨|#⟩#SBATCH --mem-per-cpu 4G", ""),
        ("--mem=9G\n⟨|#SBATCH hetjob\n⟩#SBATCH --mem-per-cpu 4G", ""),
    ],
    "unset-slurm-variable": [
        ("--gres=gpu:1⟨| -c 4⟩", "python t.py --workers $SLURM_CPUS_PER_TASK"),
        ("--gres=gpu:1", "export OMP_NUM_THREADS=${SLURM_CPUS_PER_TASK⟨|:-1⟩}\npython t.py"),
        ("--gres=gpu:1", "⟨python t.py --gpus|echo⟩ $SLURM_GPUS"),
        (TWO + "⟨| -n2⟩", "export WORLD_SIZE=$((SLURM_NTASKS * 4))\nsrun python t.py"),
        (TWO, "srun ⟨python t.py $SLURM_NTASKS|bash -c 'python t.py $SLURM_NTASKS'⟩"),
        (TWO, "srun python t.py --nodes $SLURM_⟨NUM_|N⟩NODES"),
        ("--ntasks-per-node=1⟨ -t 5|⟩", "srun python t.py --gpus $SLURM_GPUS_ON_NODE"),
        ("-N1", "srun -c ⟨$SLURM_CPUS_PER_TASK|1⟩ python t.py"),
        (FULL, "n=${SLURM_GPUS_⟨PER|ON⟩_NODE##*:}\ntorchrun --nproc_per_node=$n t.py"),
        ("-N1", '⟨|[ -n "$SLURM_GPUS" ] || exit\n⟩python t.py $SLURM_GPUS'),
        ("-N1⟨|\n# Usage: sbatch -G 2 job.sh⟩", "python t.py $SLURM_GPUS"),
        (TWO, "⟨export |⟩MASTER_ADDR=$SLURM_LAUNCH_NODE_IPADDR\nsrun python t.py"),
    ],
    "missing-srun": [
        (TWO, f"⟨|srun ⟩torchrun {C10D} t.py"),
        (
            TWO,
            f"srun date\n⟨|srun ⟩uv run --frozen python -um torch.distributed.run {C10D} t.py",
        ),
        (TWO, f"srun python unpack.py\n⟨|mpirun -np 2 ⟩torchrun {C10D} t.py"),
        (TWO, f"go() {{ torchrun {C10D} t.py; }}\n⟨go|export -f go; srun bash -c go⟩"),
        (TWO, f"⟨|$LAUNCH ⟩torchrun {C10D} t.py"),
        (TWO, "deepspeed --hostfile hosts ⟨--no_ssh |⟩t.py"),
        (TWO, f"⟨|srun -N1 -r1 torchrun {C10D} t.py &\n⟩torchrun {C10D} t.py"),
        ("-N⟨2|1⟩ --ntasks-per-node=4 --gres=gpu:4", "python prepare.py\npython train.py"),
        (TWO, "⟨|export MY_HOSTFILE=a\n⟩python t.py --deepspeed"),
        (TWO, "python t.py --deepspeed⟨| --host-file a⟩"),
        (TWO, "⟨|scontrol show hostnames | sort >hosts.txt\n⟩python t.py --deepspeed"),
        (TWO + " --ntasks-per-node=4", "⟨|ray status\n⟩python t.py"),
        (TWO + " --ntasks-per-node=4", "⟨|bash start_workers.sh\n⟩python t.py"),
        (TWO, "./prepare.sh\n⟨|srun ⟩python t.py --strategy ddp"),
        (TASKS, "⟨|srun ⟩python main.py fit --config c.yaml"),
        (TASKS, "⟨|export SLURM_JOB_NAME=bash\n⟩python t.py trainer.strategy=ddp"),
        ("-n 8 --gres=gpu:⟨8|2⟩", "python t.py --trainer.devices=⟨8|2⟩"),
    ],
    "launcher-per-task": [
        (TASKS, f"srun ⟨|-n1 ⟩{RUN}"),
        (TASKS, f"⟨srun |⟩{RUN}"),
        (TASKS, f"srun ⟨|$ARGS ⟩{RUN}"),
        ("-N2 -n⟨8|2⟩ --gres=gpu:4", f"srun env A=1 numactl -i all torchrun {C10D} t.py"),
        ("-n ⟨4|1⟩ --gres=gpu:4", f"srun -u micromamba run -n env {RUN}"),
        (TWO, f"srun --tasks-per-node ⟨4|1⟩ {ACCELERATE} --rdzv_backend c10d t.py"),
        (TASKS, f"srun bash -c '⟨|[ $SLURM_LOCALID = 0 ] || exit; ⟩{RUN}'"),
        (TASKS, f"cat >run.sh <<EOF\n⟨{RUN}|python t.py⟩\nEOF\nsrun bash ./run.sh"),
        (TASKS, "srun ⟨deepspeed|python⟩ t.py"),
    ],
    "task-count-mismatch": [
        ("-N2 -n⟨1|2⟩", "srun python t.py"),
        ("-N2 -n⟨2|8⟩ --ntasks-per-node=4 --gpus-per-node=a100:4", "srun python t.py"),
        ("--ntasks 1 --tasks-per-node 4 --gres gpu:⟨4|1⟩", "srun python t.py"),
        ("-N2 ⟨-n4 |⟩--ntasks-per-node=4 --gpus=8", "srun ./run.sh"),
    ],
    "process-count-mismatch": [
        (FULL, "torchrun --standalone ⟨|--nproc-per-node=gpu ⟩t.py"),
        (FULL, "torchrun --standalone --nproc ⟨2|4⟩ t.py"),
        (FULL, "⟨|PET_NPROC_PER_NODE=4 ⟩torchrun t.py"),
        (FULL, "torchrun ⟨|$OPTIONS ⟩t.py"),
        (FULL, "deepspeed ⟨--num_gpus=2 |⟩t.py"),
        (FULL, f"⟨|{RUN}\n⟩torchrun --standalone --nproc_per_node 1 score.py"),
        (FULL, "⟨|vllm serve m &\n⟩accelerate launch --num_processes 3 t.py"),
        (FULL, "⟨|CUDA_VISIBLE_DEVICES=$MINE ⟩torchrun --nproc_per_node 2 t.py"),
        (TWO, "srun accelerate launch --config_file c.yaml --num_processes ⟨4|8⟩ t.py"),
        ("-N⟨4|2⟩ --gres=gpu:4", f"srun torchrun {C10D} t.py"),
    ],
    "rank-expanded-early": [
        (TWO, f'srun bash -c "torchrun {STATIC} --node_rank ⟨|\\⟩$SLURM_NODEID t.py"'),
        (
            TWO,
            f"srun bash <<⟨EOF|'EOF'⟩\ntorchrun {STATIC} --node-rank=${{SLURM_PROCID}} t.py\nEOF",
        ),
        (TWO, f"r=${{SLURM_NODEID:-0}}\nsrun torchrun ⟨{STATIC}|{C10D}⟩ --node_rank $r t.py"),
        (
            TWO,
            f"⟨export R=$SLURM_NODEID|:⟩\nsrun sh -c '{ACCELERATE} --machine_rank $R t.py'",
        ),
        (
            TWO,
            f"f() {{ torchrun {STATIC} --node_rank ⟨$1|$SLURM_NODEID⟩ t.py; }}\n"
            'srun bash -c "$(declare -f f); f $SLURM_NODEID"',
        ),
        (TASKS, "export WORLD_SIZE=4 ⟨RANK=$SLURM_PROCID|⟩\nsrun python t.py"),
        (TASKS, "srun python t.py --⟨rank|seed⟩ $SLURM_PROCID"),
        (
            TWO,
            f"srun torchrun {STATIC} --rdzv_backend=⟨static|$B⟩ --node_rank=$((SLURM_NODEID)) t.py",
        ),
    ],
    "constant-node-rank": [
        (TWO, f"srun torchrun {STATIC} --node_rank ⟨${{NODE_RANK:-0}}|$NODE_RANK⟩ t.py"),
        (TWO, f"srun torchrun {STATIC} ⟨|--rdzv-backend=c10d ⟩t.py"),
        (TWO, f"srun {ACCELERATE} ⟨|--config_file c.yaml ⟩t.py"),
        (TWO, f'srun ⟨|bash -c "⟩torchrun {STATIC} --node_rank \\$SLURM_NODEID t.py⟨|"⟩'),
        (
            TWO,
            "i=0\nfor host in $(scontrol show hostnames); do\n"
            f"srun -N1 -n1 -w $host torchrun {STATIC} --node_rank $i t.py &\n"
            "⟨|((i++))⟩\ndone\nwait",
        ),
    ],
    "rendezvous-loopback": [
        (
            TWO,
            "srun torchrun --nnodes 2 --nproc_per_node 4 --rdzv_backend c10d "
            "⟨|--rdzv_endpoint $H⟩ t.py",
        ),
        (TWO, f"srun torchrun {C10D} --rdzv-endpoint=⟨[::1]|head⟩:29400 t.py"),
        ("-N⟨2|1⟩ --gres=gpu:4", f"srun {RUN}"),
        (TWO, f"srun bash -c '{RUN}⟨| --fold $SLURM_NODEID⟩'"),
        (TWO, "srun python t.py --dist-url tcp://⟨127.0.0.1|$(hostname)⟩:23456"),
        (TWO, "srun bash -c ⟨'|\"⟩MASTER_ADDR=$(hostname -s) python t.py⟨'|\"⟩"),
        (TWO, "export MASTER_ADDR=⟨0.0.0.0|$(srun -N1 -n1 hostname)⟩\nsrun python t.py"),
        (
            TWO,
            f"export MASTER_ADDR=localhost\n"
            f"srun torchrun {C10D} ⟨--rdzv_endpoint $MASTER_ADDR|⟩ t.py",
        ),
    ],
    "fixed-port-shared-node": [
        (
            "-N2 --gres=gpu:2",
            "srun torchrun --nnodes 2 --nproc_per_node 2 --rdzv_backend c10d "
            "--rdzv_endpoint ⟨$(hostname)|$ENDPOINT⟩ t.py",
        ),
        (HALF + "⟨| --exclusive⟩", "torchrun --nproc_per_node 2 --master_port 12345 t.py"),
        (HALF, "torchrun --nproc_per_node 2 --master_port $((29500 + ⟨1|RANDOM % 99⟩)) t.py"),
        (
            HALF,
            "torchrun --nproc_per_node 2 --rdzv_backend c10d --rdzv_endpoint localhost:⟨9|⟩0 t.py",
        ),
        ("-n8 -G1", "export MASTER_PORT=12355\n⟨srun |⟩python t.py"),
        (HALF, "accelerate launch --main_process_port ⟨29501|0⟩ t.py"),
        (HALF, "deepspeed ⟨|--master_port 1${SLURM_JOB_ID: -4} ⟩t.py"),
        ("-n2 --gres=gpu:⟨2|4⟩", "export MASTER_PORT=12355\nsrun python t.py"),
        (
            HALF,
            "export MASTER_PORT=12355\n"
            "⟨|torchrun --standalone --nproc_per_node 2 --no-python ⟩python t.py",
        ),
    ],
    "gpu-isolated-per-task": [
        ("-n4 --gpus-per-task=1 --gpu-bind=⟨closest|none⟩", "srun python t.py --strategy ddp"),
        (TASKS, "srun --gpu-bind=⟨single:1|none⟩ python t.py --strategy ddp"),
        (TASKS, "srun --gpus-per-task 1 ⟨|--gres-flags=allow-task-sharing ⟩python ddp.py"),
        ("-N1 -n4 --gpus-per-task=h100:1", "⟨export MASTER_ADDR=$HOSTNAME|⟩\nsrun python t.py"),
        ("-N2 --gpus-per-task=1 --ntasks-per-node=⟨4|1⟩", "NCCL_DEBUG=INFO srun python t.py"),
        ("-N1 --gpus=4 --ntasks-per-gpu=1", "⟨|SLURM_GPU_BIND=none ⟩srun python ddp.py"),
        ("-N1 -n4 --gpus-per-task=1", "srun python ddp.py --backend ⟨nccl|gloo⟩"),
    ],
    "container-without-gpu": [
        (ONE, 'apptainer -q run -B /a ⟨|--nv ⟩"$IMAGES/a.sif" --epochs 3'),
        (ONE, 'flags=(-e --bind /a⟨| --nv⟩)\nsingularity exec "${flags[@]}" a.sif python t.py'),
        (ONE, "apptainer exec ⟨|$FLAGS ⟩a.sif python t.py"),
        (ONE, "apptainer exec ⟨|$FLAGS ⟩sandbox python t.py"),
        (ONE, "apptainer exec ⟨|$FLAGS ⟩$IMAGE python t.py"),
        (ONE, "⟨|export ⟩APPTAINER_NV=1\napptainer exec a.sif bash -c 'cd /w && python t.py'"),
        (ONE, "apptainer exec a.sif python t.py⟨ --nv|\napptainer exec --nv a.sif python u.py⟩"),
        (ONE, "apptainer exec a.sif ⟨python t.py|tar xf d.tar⟩"),
        (ONE, "module load ⟨cuda|rocm⟩\nsingularity exec a.sif python t.py"),
        ("-c 8⟨ -G1|⟩", "apptainer exec a.sif python t.py"),
    ],
    "shm-exceeds-memory": [
        ("--mem=32G", "cd ⟨/dev/shm|/tmp⟩ && fallocate -l 100GiB cache"),
        ("--mem=⟨64000|128000⟩", "fallocate -l 100G /dev/shm/cache"),
        ("-c 8 --mem-per-cpu=⟨4|8⟩G", "head -c 50GB big >/dev/shm/part"),
        ("--mem=64G", "dd if=a of=⟨/dev/shm|$SLURM_TMPDIR⟩/a bs=4M count=$((100 * 256))"),
        ("--mem=⟨64G|0⟩", "d=$(mktemp -d -p /dev/shm)\ndd if=a of=$d/a bs=1G count=99"),
        (
            "-G1 --mem-per-gpu=64G",
            "for i in {1..3}; do dd if=$i of=/dev/shm/$i bs=1G count=30⟨|; rm /dev/shm/$i⟩; done",
        ),
    ],
    "background-without-wait": [
        (ONE, "bash run.sh 1 &\n./run.sh 2 ⟨&|⟩"),
        (ONE, "python t.py &\npid=$!\n⟨echo|wait⟩ $pid"),
        (ONE, "⟨|python t.py &\n⟩wait\n⟨python t.py &|⟩"),
        (ONE, "python t.py 2>&1 | tee log &\nsleep ⟨5|infinity⟩"),
        (ONE, "python t.py &\n⟨cp -r out ~|while kill -0 $!; do sleep 9; done⟩"),
        (ONE, "python serve.py &\n⟨date|python ask.py⟩"),
        (ONE, "⟨python t.py|nvidia-smi -l 5⟩ &"),
        (ONE, "{ python t.py & wait; } &\n⟨|wait⟩"),
        (ONE, "⟨|trap wait EXIT\n⟩while read s; do python t.py $s & done <seeds"),
        (ONE, 'eval "python t.py ⟨&|⟩"'),
        ("-n4", "for ((i = 0; i < 4; i++)); do srun -n1 ./run.sh $i & done⟨|; wait⟩"),
    ],
    "signal-not-delivered": [
        (
            "--signal SIGUSR1@90",
            'eval "$(conda shell.bash hook)"\nsrun hostname\n⟨|srun ⟩python t.py',
        ),
        ("--signal=⟨R|B⟩:10", "trap 'kill -USR1 $!' USR1\npython t.py &\nwait"),
        ("--signal=B:TERM@60", "⟨|exec ⟩python t.py"),
        ("--signal=B:USR1", "trap 'touch stop' ⟨USR2|10⟩\npython t.py &\nwait"),
        ("--signal=B:USR1", "trap 'touch stop' SIGUSR1\nsrun python t.py⟨| &\nwait⟩"),
        ("--signal=⟨|B:⟩USR1", "trap 'sbatch $0' USR1\nsrun python t.py &\nwait"),
        ("--signal=USR1@⟨0|1⟩", "srun python t.py"),
        ("--signal=USR1@600 -t 10⟨|:00⟩:00", "srun python t.py"),
        ("--signal=USR2", "python prepare.py⟨|\nbash launch.sh⟩"),
    ],
    "srun-cpus-not-forwarded": [
        (ONE, "srun ⟨|-c8 ⟩./train.sh"),
        (ONE, "⟨|export ⟩SRUN_CPUS_PER_TASK=8\nsrun python t.py"),
        (
            ONE,
            "set -e\n⟨|export SRUN_CPUS_PER_TASK=8⟩\nsrun python t.py\nexport SRUN_CPUS_PER_TASK=8",
        ),
        (ONE, "srun ⟨python t.py|nvidia-smi⟩"),
        (ONE, "srun ⟨python t.py -c 8|-c 8 python t.py⟩"),
        (ONE, "source ⟨venv/bin/activate|cluster.sh⟩\nsrun python t.py"),
        (ONE, "srun --cpu-bind=⟨cores|none⟩ python t.py"),
        ("-c ⟨2|1⟩", "srun python t.py"),
    ],
    "thread-oversubscription": [
        (FULL, "OMP_NUM_THREADS=48 accelerate launch ⟨--multi_gpu |⟩t.py"),
        (FULL, "OMP_NUM_THREADS=48 python t.py⟨ --trainer.devices=4|⟩"),
        (FULL, f"⟨|: ⟩MKL_NUM_THREADS=24 {RUN}"),
        (FULL, f"export OMP_NUM_THREADS=48\n⟨|unset OMP_NUM_THREADS\n⟩{RUN}"),
        (FULL, f"set -a\nOMP_NUM_THREADS=$(expr $(nproc) / ⟨2|4⟩)\n{RUN}"),
        (FULL + " --export=ALL,OMP_NUM_THREADS=⟨16|12⟩", RUN),
        (
            TASKS + " -c12",
            "export OMP_NUM_THREADS=$SLURM_CPUS_⟨ON_NODE|PER_TASK⟩\nsrun -c12 python t.py",
        ),
        ("-c 48", "export OMP_NUM_THREADS=48\nfor i in `seq 4`; do python t.py ⟨&|;⟩ done; wait"),
        ("-c 4⟨| --exclusive⟩", "env OPENBLAS_NUM_THREADS=16 python t.py"),
        (ONE, "export OMP_NUM_THREADS=32\n[ -f small ] && OMP_NUM_THREADS=⟨32|8⟩\npython t.py"),
    ],
    "threads-uncapped": [
        ("-c 32", "⟨|export OMP_NUM_THREADS=1⟩\npython t.py data.num_workers=24"),
        ("-c 32", "python t.py DATA_LOADER.NUM_WORKERS ⟨16|4⟩"),
        ("-c 32", "torchrun --nproc_per_node ⟨1|2⟩ t.py --workers 14"),
        ("-c 32", "⟨python|accelerate launch⟩ t.py --dataloader_num_workers 16"),
        ("-c 32", CAPPED + "apptainer exec ⟨--cleanenv |⟩a.sif python t.py --workers 16"),
        ("-c 32", "⟨|. ./env.sh\n⟩python t.py --workers 16"),
    ],
    "workers-exceed-cpus": [
        ("--gres=gpu:1⟨| --cpus-per-gpu=4⟩", "python t.py --num_workers 4"),
        ("-c 2", "python t.py -j⟨6|2⟩"),
        ("-c 2", "python t.py --val-workers ⟨6|2⟩ --workers 1"),
        ("-N1⟨ --mem=9G|⟩", "python t.py --workers 4"),
        ("-n⟨2|4⟩ --gres=gpu:1", "python t.py --n-workers=4"),
        (FULL, RUN + " --⟨|preprocessing_⟩num_workers 16"),
        (FULL, RUN + " --num_workers ⟨${1:-16}|$1⟩"),
        (FULL, "accelerate launch --num_processes 4 t.py ++loader.workers=⟨13|12⟩"),
        (TASKS + " -c6", CAPPED + "srun -c6 python t.py --data.init_args.num_workers ⟨7|6⟩"),
        (ONE, CAPPED + "export nnUNet_n_proc_DA=⟨18|8⟩\nnnUNetv2_train 1 2d 0"),
        (ONE, "for i in a b c; do python t.py --workers 4 & ⟨|wait;⟩ done; wait"),
    ],
    "gpus-left-idle": [
        (FULL, "export CUDA_VISIBLE_DEVICES=0,1⟨|,2,3⟩\npython t.py"),
        (FULL, "python unpack.py\n⟨CUDA_VISIBLE_DEVICES=2 |⟩python train.py"),
        (HALF, "for i in 0 1; do CUDA_VISIBLE_DEVICES=⟨0|$i⟩ python t.py & done; wait"),
        (FULL, "⟨|vllm serve m &\n⟩CUDA_VISIBLE_DEVICES=0 python t.py"),
        (FULL, "⟨|python serve.py &\n⟩CUDA_VISIBLE_DEVICES=0 python train.py"),
        (FULL, "export CUDA_VISIBLE_DEVICES=0\n⟨|srun -c48 ⟩python t.py"),
        (FULL, "CUDA_VISIBLE_DEVICES=0,1⟨|,2,3⟩ torchrun --nproc_per_node ⟨2|4⟩ t.py"),
        (FULL, "srun -c48 --gres=gpu:⟨1|4⟩ python t.py"),
        (TASKS, "⟨|for i in 1 2 3 4; do ⟩srun -n1 -G1 python t.py⟨| & done; wait⟩"),
        (FULL, "python t.py trainer.devices=⟨1|4⟩"),
        (FULL, "nnUNetv2_train $DATASET 2d 0⟨| -num_gpus 4⟩"),
        (FULL, "nnUNetv2_train 1 2d 0 ⟨-num_gpus 2|$MORE⟩"),
        (FULL, "accelerate launch --gpu_ids ⟨0,1|all⟩ t.py"),
        (FULL, "deepspeed --include localhost:0⟨|,1,2,3⟩ t.py"),
        (HALF, "for i in 0 1; do python t.py --⟨fold|gpu⟩ $i & done; wait"),
        ("-N1 --ntasks-per-node=⟨2|4⟩ --gres=gpu:4", "srun python t.py --strategy ddp"),
        ("-N1 -n2 --gres=gpu:4", "srun python t.py⟨ --strategy ddp|⟩"),
    ],
    "cpus-left-idle": [
        (ONE, "srun -c⟨1|8⟩ python t.py"),
        (TASKS + " -c12", f"export SRUN_CPUS_PER_TASK=⟨12|48⟩\nsrun -n1 {RUN}"),
        ("-N1 -c8", "⟨|srun -c4 python u.py &\n⟩srun -c4 python t.py⟨|\nwait⟩"),
        (ONE, "srun -c1 python unpack.py\nsrun -c⟨2|8⟩ python train.py"),
    ],
    "nodes-left-idle": [
        ("-N⟨2|1⟩ -c8 --gres=gpu:1", "python train.py"),
        ("-N2 -c8 --gres=gpu:1", "⟨|ray start --head\n⟩python train.py"),
        (TWO, f"srun -N1 -n1 {RUN}⟨| &\nsrun -N1 -n1 {RUN} &\nwait⟩"),
        ("-N⟨4|2⟩ --gres=gpu:4", f"srun -N2 torchrun {C10D} t.py"),
        (TWO, "srun -N1 -n1 ⟨python|deepspeed⟩ t.py"),
        ("-N2", "⟨|srun python shard.py\n⟩python train.py"),
    ],
    "ranks-exceed-cpus": [
        (FULL, f"srun -c⟨1|48⟩ {RUN}"),
        ("--gres=gpu:4 -N1 --exclusive", f"srun -c⟨1|32⟩ {RUN}"),
        ("--mem=8G⟨| -c4⟩", RUN),
    ],
    "training-repeated-per-task": [
        ("-⟨n|c⟩8 --gres=gpu:1", "srun ⟨|-c8 ⟩python t.py"),
        ("-N1 -n8 --gres=gpu:2", "srun bash -c 'python t.py⟨| --seed $SLURM_PROCID⟩'"),
        ("-N1 -n8 --gres=gpu:2", "srun bash -c '⟨|SEED=$SLURM_PROCID ⟩python t.py'"),
        ("-G1 --ntasks⟨|-per-gpu⟩=4", "srun python t.py"),
        ("-N1 -n8⟨ --gres=gpu:2|⟩", "srun python t.py"),
    ],
    "gpus-not-requested": [
        ("-c8⟨| -G1⟩", "python t.py --device=cuda:0"),
        ("-c8", "python t.py trainer.accelerator=⟨gpu|cpu⟩"),
        ("-c8⟨| --exclusive⟩", "torchrun --standalone --nproc-per-node gpu t.py"),
        ("⟨-c8|-p gpu⟩", "accelerate launch --multi_gpu t.py"),
    ],
    "ssh-without-command": [
        ("-N2", 'ssh -o BatchMode=yes -i "$KEY" "$HOST"⟨\n| ⟩mkdir /tmp/a'),
        ("-N2", "ssh n2⟨| <<END⟩\nmkdir /tmp/a⟨|\nEND⟩"),
        ("-N2", "ssh n2⟨| <setup.sh⟩"),
        ("-N2", "⟨|echo date | ⟩ssh n2"),
        ("-N2", "ssh $HOST⟨| $COMMAND⟩"),
        ("-N2", "ssh ⟨|-fN ⟩-R 8888:localhost:8888 login"),
    ],
    "failure-hidden": [
        (ONE, "set -e⟨|o pipefail⟩\npython t.py | tee log"),
        (ONE, "python t.py | tee log⟨|\nexit ${PIPESTATUS[0]}⟩"),
        (ONE, "python t.py\n⟨|code=$?\n⟩cp -r out ~\nexit⟨| $code⟩"),
        (ONE, "python train.py\n⟨date|python score.py⟩"),
        (ONE, "⟨|source common.sh\n⟩python t.py\ndate"),
        (None, "#!/bin/bash⟨| -e⟩\n#SBATCH -c 2\npython t.py\ndate\n"),
    ],
    "fast-network-off": [
        ("-N⟨2|1⟩ --gres=gpu:4", "export NCCL_IB_DISABLE=1\nsrun python t.py"),
        (TWO, "export NCCL_IB_DISABLE=1⟨| FI_PROVIDER=efa⟩\nsrun python t.py"),
        (TWO, "⟨export |⟩NCCL_NET=Socket\nsrun ./run.sh"),
        (FULL, f"NCCL_P2P_DISABLE=⟨1|0⟩ {RUN}"),
        ("-c8 -G⟨2|1⟩", "NCCL_P2P_DISABLE=1 python t.py"),
    ],
    "debug-setting-on": [
        (FULL, f"export TORCH_DISTRIBUTED_DEBUG=⟨DETAIL|INFO⟩\n{RUN}"),
        (ONE, "export CUDA_LAUNCH_BLOCKING=${BLOCK:-⟨1|0⟩}\npython t.py"),
    ],
    "omp-binding": [
        (ONE, "export OMP_PROC_BIND=⟨spread|FALSE⟩ OMP_PLACES=threads\npython t.py --workers 4"),
        (ONE, "OMP_PROC_BIND=TRUE python t.py --workers ⟨4|0⟩"),
        (ONE, "declare -x OMP_PLACES=cores\n⟨|env -u OMP_PLACES ⟩python t.py --workers 4"),
        (
            ONE,
            "export OMP_PROC_BIND=close\n./solver\n⟨|unset OMP_PROC_BIND\n⟩python t.py --workers 4",
        ),
    ],
}
NODE_CASES = {
    "request-exceeds-node": [
        ("-N1 -n4 -c⟨13|12⟩ --gres=gpu:4", ""),
        ("-N1 -G4 --cpus-per-gpu=⟨16|12⟩", ""),
        ("-N⟨1|2⟩ --gpus=h100:8", ""),
        ("--gres=gpu:4 --mem=⟨500|480⟩G", ""),
        ("--gres=gpu:4 -c48 --mem-per-cpu=⟨11|10⟩G", ""),
    ],
    "request-breaks-site-rule": [
        ("--gres=gpu:4 -t ⟨1441|1440⟩", ""),
        ("--gres=gpu:4 -t 2-0⟨| -p long⟩", ""),
        ("--gres=gpu:⟨3|2⟩", ""),
    ],
    "fixed-port-shared-node": [
        ("--gres=gpu:⟨2|4⟩", "torchrun --nproc_per_node gpu --master_port 1234 t.py")
    ],
    "workers-exceed-cpus": [
        ("-c4 --gres=gpu:4 --exclusive", RUN + " --workers ⟨13|12⟩"),
        (ONE, CAPPED + "python t.py --workers $(nproc⟨ --all|⟩)"),
        (ONE, CAPPED + "python t.py --workers ⟨$(getconf _NPROCESSORS_ONLN)|7⟩"),
        (ONE, CAPPED + "python t.py -j ⟨$(grep -c ^processor /proc/cpuinfo)|7⟩"),
        (ONE, CAPPED + "python t.py -j ⟨$(python -c 'import os; print(os.cpu_count())')|7⟩"),
    ],
    "shm-exceeds-memory": [("--mem=0", "fallocate -l ⟨600|300⟩G /dev/shm/a")],
}
NEWEST_CASES = {
    "cpus-left-idle": [(TASKS + " -c12", f"srun -n1 ⟨|-c48 ⟩{RUN}")],
    "master-not-task-zero": [
        ("-N2 -n⟨8|2⟩", "export MASTER_ADDR=$(hostname)\nsrun python t.py"),
        ("-N2 -n8", "a=$(⟨|srun -o0 ⟩hostname)\nsrun python t.py --dist-url tcp://$a:$PORT"),
    ],
}
NODE = Node(
    cores=48,
    memory="500000M",
    gpus=4,
    site={"partition": "gpu", "max_time": "24h", "gpu_counts": [1, 2, 4]},
)


TABLES = ((CASES, {}), (NODE_CASES, {"node": NODE}), (NEWEST_CASES, {"release": (26, 5)}))


@pytest.mark.parametrize(
    ("code", "source", "known"),
    [
        pytest.param(code, script(header, body), known, id=f"{code}-{index}")
        for table, known in TABLES
        for code, cases in table.items()
        for index, (header, body) in enumerate(cases)
    ],
)
def test_hit_and_near_miss(code, source, known):
    def found(text):  # To stay short, the other rules' cases ask for no CPUs.
        return [
            f for f in findings(text, **known) if f.code == code or f.code != "gpu-with-one-cpu"
        ]

    Path("logs").mkdir()
    bad = spelt(source, 0)
    (finding,) = found(bad)
    assert finding.code == code
    assert found(spelt(source, 1)) == []
    if finding.edits:
        assert found(apply(bad, [finding.edits])) == []


def test_every_rule_has_cases():
    assert {rule.code for rule in RULES} == {code for table, _ in TABLES for code in table}


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.code)
def test_documented_examples(rule):
    text = " ".join(rule.explanation.split())
    node = Node.load("tamia") if "`--node tamia`" in text else None
    release = re.search(r"`--slurm-version (\d+)\.(\d+)`", text) or (None, 24, 11)
    bad, good = (
        "#!/bin/bash\n" * ("#!" not in example)
        + example.replace("\\r", "\r").replace("\\ufeff", "\ufeff")
        + "\n"
        for example in rule.examples
    )
    assert codes(bad, node, (int(release[1]), int(release[2]))) == [rule.code]
    assert codes(good, node, (int(release[1]), int(release[2]))) == []


HERE = {"release": (22, 5), "local_options": frozenset({"gpu_cmode"})}
SRUN_DROPS = ("-c 8", "srun python t.py")
PORT = "torchrun --nproc_per_node 2 {} t.py"


@pytest.mark.parametrize(
    ("header", "body", "known", "level"),
    [
        (*SRUN_DROPS, {}, "info"),
        (*SRUN_DROPS, {"release": (21, 8)}, None),
        (*SRUN_DROPS, {"release": (22, 5)}, "warning"),
        (*SRUN_DROPS, {"release": (23, 2)}, "warning"),
        (*SRUN_DROPS, {"release": (23, 11)}, None),
        ("-o out/%j", "", {}, "info"),
        ("-o out/%j", "", {"release": (22, 5)}, "info"),
        ("-o out/%j", "", HERE, "error"),
        ("-o out/%j", "", {"release": (23, 2)}, None),
        ("-o out/%j -e ./out/%j.err", "python t.py", {}, "info"),
        ("-o out/%j", "python t.py", HERE, "info"),
        ("-o out/%j", "cd project\npython t.py", HERE, "error"),
        ("-o out/%j", "module load cuda\npython t.py", {}, None),
        ("-o out/%j", "python src/t.py", {}, None),
        ("-o out/%j", "module load cuda\npython here.py", {}, "info"),
        ("-o out/%j", "python here.py", HERE, "error"),
        ("-o /no/such/%j", "python here.py", {}, None),
        ("-o /no/such/%j", "python t.py", HERE, "error"),
        ("-o %j/log", "module load cuda\npython t.py", {}, "info"),
        ("-N1 --ntasks-per-node=1", RUN, {}, "info"),
        ("-N1 -c2", RUN, {}, "warning"),
        ("-N2", "python train.py", {}, "warning"),
        ("-N2", "python driver.py", {}, "info"),
        ("-n4 -G1", "srun python t.py", {}, "warning"),
        ("-n4 -G1 -c2", "srun -c2 python t.py", {}, "info"),
        ("-c8", "python t.py --device cuda", {}, "info"),
        ("-c8", "python t.py --device cuda", {"node": NODE}, "warning"),
        ("--qpu=a", "", {}, "info"),
        ("--qpu=a", "", HERE, "error"),
        ("--gpu_cmode=shared", "", HERE, None),
        ("--uenv=a", "", HERE, "error"),
        ("--segment=2", "", {}, None),
        ("--segment=2", "", {"release": (22, 5)}, "error"),
        ("--power=level", "", {"release": (24, 11)}, "error"),
        ("--gres=gpu:1 --gpus-per-node=1", "", {}, "info"),
        ("--gres=gpu:1 --gpus-per-node=1", "", {"release": (24, 11)}, None),
        ("--gres=gpu:1 --gpus-per-node=1", "", {"release": (26, 5)}, "error"),
        ("-J $RUN", "", {}, "info"),
        ("-o $RUN.log", "", {}, "warning"),
        ("-o $RUN/log", "", {}, "error"),
        ("--mail-user=<you>@example.org", "", {}, "info"),
        ("-J <name> -A <project>", "", {}, "error"),
        ("-t 5", "date\n#SBATCH -J old -t 5", {}, "info"),
        ("-t 5", "date\n#SBATCH -t 6", {}, "error"),
        ("-G 1", "python t.py", {}, "warning"),
        ("-G 1 -c 1", "python t.py", {}, "info"),
        ("-G 4", "python t.py", {}, "info"),
        ("-G 4 --mem=64G", "python t.py", {}, "warning"),
        ("-G 4", "python t.py", {"node": NODE}, "warning"),
        (HALF, PORT.format("--master_port 29500"), {}, "warning"),
        (HALF, PORT.format("--master_port 31415"), {}, "info"),
        (HALF + " -a 1-9", PORT.format("--master_port 31415"), {}, "warning"),
        (HALF, PORT.format(""), {}, "info"),
        (HALF, "python -m torch.distributed.launch --nproc_per_node 2 t.py", {}, "warning"),
        ("-n 4", "export WORLD_SIZE=4 RANK=$SLURM_PROCID\nsrun python t.py", {}, "info"),
        ("-n 4", "srun python t.py --rank $SLURM_PROCID", {}, "error"),
        ("-N2 -G8 --cpus-per-gpu=4", "srun python ddp.py", {}, "info"),
        ("-N2 -G8 --cpus-per-gpu=4", "srun python ddp.py", {"node": NODE}, None),
        ("-N2 -G4 --cpus-per-gpu=4", "srun python ddp.py", {}, "warning"),
    ],
)
def test_only_what_is_sure_fails_a_script(header, body, known, level):
    Path("here.py").touch()
    found = findings(script(header, body), **known)
    assert [finding.level for finding in found] == [level] * bool(level)


@pytest.mark.parametrize(
    "body",
    [
        'C=${C:-}\nif [[ -z $C ]]; then echo "set C" >&2; exit 2; fi\n@',
        'die() { echo "$1"; exit 1; }\n[ -n "${1:-}" ] || die usage\n@',
        'need() { [ -n "$1" ] || exit 1; }\nneed "${A:-}"\nneed "${B-}"\n@',
        'python unpack.py\n[ "${C:-none}" = none ] && exit\n@',
        'case "${1:-}" in\nbig) @ ;;\n*) exit 1 ;;\nesac',
        'if [ -n "${C:-}" ]; then @; fi',
        'main() {\n[ -z "${C:-}" ] && return 1\n@\n}\nmain',
        'python unpack.py\n[ -n "${C:-}" ] || { notify-send failed; exit 1; }\n@',
        'W=${W:-nice}\n[ -n "${DRY:-}" ] && exit\n[ -z "${C:-}" ] && exit\n$W @',
        "(( ${STEPS:-0} > 0 )) || exit\n@",
        '[ -z "${SLURM_GPUS:-}" ] && exit\n@',
        """bash -c '[ -z "${C:-}" ] && exit 1; @'""",
    ],
)
def test_a_guard_hides_nothing_and_the_other_defaults_hold(body):
    launch = "torchrun --standalone --nproc_per_node $RANKS t.py"
    source = script(ONE, "export RANKS=${RANKS:-4}\n" + body.replace("@", launch))
    assert codes(source) == ["ranks-exceed-gpus"]


def test_a_branch_that_the_defaults_skip_is_not_held_against_the_job():
    assert codes(script(ONE, f'if [ "${{BIG:-0}}" = 1 ]; then {RUN}; else python t.py; fi')) == []
    body = f'if [ -z "${{BIG:-}}" ]; then python train.py; exit; fi\n{RUN}'
    assert codes(script(ONE, body)) == []
    body = f'[ -z "${{C:-}}" ] && exit\npython t.py\nif [ -n "${{BIG:-}}" ]; then {RUN}; fi'
    assert codes(script(ONE, "set -e\n" + body)) == []


def test_a_slip_neither_hides_nor_raises_other_findings():
    body = (
        "#SBTACH --gres=gpu:4\n#SBATCH –-cpus_per_task = 8\n" + f"{RUN} <options> \\ \n --workers 4"
    )
    assert [(f.line, f.code) for f in findings(script("-N1", body))] == [
        (3, "misspelt-directive"),
        (4, "malformed-directive"),
        (4, "pasted-character"),
        (4, "unknown-option"),
        (5, "broken-continuation"),
        (5, "unfilled-placeholder"),
        (6, "workers-exceed-cpus"),
    ]


@pytest.mark.parametrize(
    "outer",
    [
        "for n in 3 9; do\nsbatch -c 2 <<END\n{}END\ndone",
        "n=9\ncat <<-END | sbatch -c 2\n{}END",
        "n=9\ncat >job.sh <<END\n{}END\nid=$(sbatch --parsable -c 2 job.sh)",
    ],
)
def test_a_script_that_another_one_submits(outer):
    inner = "#!/bin/bash\n#SBATCH -J $1 -t 1h\npython t.py \\\n --workers $n\n"
    found = findings(outer.format(re.sub("(?m)^(?=.)", "\t" * ("<<-" in outer), inner)))
    assert [(f.line, f.code, f.edits) for f in found] == [
        (4, "invalid-value", ()),
        (6, "workers-exceed-cpus", ()),
    ]


def test_a_submitted_scripts_lines_are_those_of_the_file():
    inner = "#!/bin/bash\n$MORE_DIRECTIVES\n#SBATCH -c 2\ndate\n#SBATCH -t 5\n"
    (finding,) = findings(f"date\nsbatch <<END\n{inner}END\n")
    assert (finding.line, finding.fix) == (7, "move every #SBATCH line above line 6")


def test_the_env_line_sets_limits_and_nothing_unknown():
    line, training = 'eval "$(hpcfit env --boost --data a.tar)"\n', "python t.py --workers 16\n"
    assert codes(script("-c 32", training)) == ["threads-uncapped"]
    assert codes(script("-c 32", line + training)) == []
    assert codes(script("-c 8", line + "python t.py --workers ${HPCFIT_WORKERS:-16}")) == []
    own = "export OMP_NUM_THREADS=64\n"
    assert codes(script("-c 32", own + line + training)) == ["thread-oversubscription"]
    for spelling in ("hpcfit", "uv run hpcfit", "python3 -m hpcfit", "~/bin/hpcfit"):
        body = line.replace("hpcfit", spelling) + training
        assert codes(script("-c 32 --signal=B:USR1", body)) == ["signal-not-delivered"]
        assert codes(script("-c 32 --signal=USR1", body)) == ["signal-not-delivered"]


def test_a_script_without_directives_gets_them_from_elsewhere():
    body = f"{RUN} --workers $SLURM_CPUS_PER_TASK\npython t.py --workers 4\n"
    assert codes(body) == codes(script("-p gpu", body)) == []
    assert codes("srun python t.py --workers 16 $SLURM_LAUNCH_NODE_IPADDR &\n") == []


def test_a_finding_shows_its_arithmetic():
    source = script(FULL, f"export OMP_NUM_THREADS=48\n{RUN} --workers 12")
    (finding,) = findings(source)
    assert finding.line == 3
    assert finding.message == "4 ranks × 12 workers × 48 threads = 2,304 threads on 48 CPUs"


@pytest.mark.parametrize(
    ("body", "silenced"),
    [
        ("python t.py --workers 4  # hpcfit: ignore[workers-exceed-cpus]", True),
        (
            "# hpcfit: ignore[omp-binding, workers-exceed-cpus] slow disk\n"
            "python \\\n t.py --workers 4",
            True,
        ),
        ("python t.py --workers 4 \\\n --fast  # hpcfit: ignore[workers-exceed-cpus]", True),
        ("python t.py --workers 4  # hpcfit: ignore[omp-binding]", False),
        ("date  # hpcfit: ignore[workers-exceed-cpus]\npython t.py --workers 4", False),
        ("#sbatch -c 1 -t 5  # hpcfit: ignore[misspelt-directive]\npython t.py --workers 2", True),
        ("#SBATCH -J $A  # hpcfit: ignore[variable-in-directive]", True),
        ("# hpcfit: ignore[variable-in-directive]\n#SBATCH -J $A\n#SBATCH -o $B", False),
    ],
)
def test_ignore_comments(body, silenced):
    assert len(codes(script("-c 2", body))) == (not silenced)


def test_a_misspelt_ignore_is_pointed_out():
    (note,) = check_source("date  # hpcfit: ignore[omp-bindings]\n", Cluster()).notes
    assert "did you mean omp-binding?" in note


@pytest.mark.parametrize(("release", "unset"), [(None, False), ((22, 5), False), ((26, 5), True)])
def test_a_variable_that_newer_releases_lack(release, unset):
    source = script("-n1 -c8 --gpus-per-task=2", "python t.py --gpus $SLURM_GPUS_PER_TASK")
    assert ("unset-slurm-variable" in codes(source, release=release)) == unset
