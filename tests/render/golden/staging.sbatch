#!/bin/bash
# Written by hpcfit 0.1.0. Processes per node: 4; cores each: 12; workers: 11; threads per worker: 1.
# shellcheck disable=SC1090,SC1091
#SBATCH --job-name=train
#SBATCH --time=12:00:00
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=48
#SBATCH --gpus-per-node=h100:4
#SBATCH --mem=0
#SBATCH --exclusive
#SBATCH --output=train-%j.out
#SBATCH --open-mode=append

cd "${SLURM_SUBMIT_DIR:?start this script with sbatch}" || exit
unset RANK LOCAL_RANK WORLD_SIZE HPCFIT_DATA HPCFIT_INDEX "${!_HPCFIT_@}" # of an enclosing job
export HPCFIT_JOB_DIR=$PWD/hpcfit-jobs/$SLURM_JOB_ID _HPCFIT_TAG=$SLURM_JOB_ID.$RANDOM
# hpcfit's runtime pins each process next to its GPU, and records how the job goes.
mkdir -p "$HPCFIT_JOB_DIR"; source "${HPCFIT_JOB_DIR%/*}/lib/job-0123456789ab/runtime.sh" 3>&2 2>/dev/null ||
    echo "hpcfit: pinning and monitoring are off, since ${HPCFIT_JOB_DIR%/*}/lib lacks this job's files" >&2

# Thread limits, set before Python starts.
unset OMP_PROC_BIND OMP_PLACES KMP_AFFINITY GOMP_CPU_AFFINITY
export OMP_NUM_THREADS=1 MKL_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 BLIS_NUM_THREADS=1 NUMEXPR_NUM_THREADS=1 \
    NUMBA_NUM_THREADS=1 OPENCV_FOR_THREADS_NUM=1 ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS=1 RAYON_NUM_THREADS=1 \
    POLARS_MAX_THREADS=1 ARROW_IO_THREADS=1 BLOSC_NTHREADS=1 TOKENIZERS_PARALLELISM=false \
    TORCHINDUCTOR_COMPILE_THREADS=12 nnUNet_n_proc_DA=11 HPCFIT_WORKERS=11 HPCFIT_THREADS=1 PYTHONUNBUFFERED=1

hpcfit_on_term() { # What SIGTERM does in the function below.
    if hpcfit_in_grace && [[ -e $hpcfit_dir/ready ]]; then # A preempted job keeps its folder.
        kill $!
        return 0
    fi
    trap : TERM HUP
    [[ -e $hpcfit_dir/ready ]] || pkill -P $! # The copying is still under way.
    kill $! 2>/dev/null
    timeout 5 tail -s 0.1 --pid=$! -f /dev/null || { hpcfit_keep 143 18; hpcfit_remove; }
}
hpcfit_folder() { # Runs a command with a private folder, which the node's tasks share and the last removes.
    hpcfit_dir=/dev/shm/hpcfit-$UID@$(uname -n)@$_HPCFIT_TAG.$SLURMD_NODENAME.data
    (umask 077 && mkdir -p "$hpcfit_dir") && [[ -O $hpcfit_dir ]] && exec 9>>"$hpcfit_dir/lock" && flock -s 9 &&
        ln "$hpcfit_dir/lock" "$hpcfit_dir/held" 2>/dev/null
    hpcfit_remove() { rm -rf "$hpcfit_dir" 2>/dev/null || { chmod -fR u+rwX "$hpcfit_dir"; rm -rf "$hpcfit_dir"; }; }
    hpcfit_keep() { # Saves what the training has written into the copy.
        [[ -z $_HPCFIT_TASK ]] || { hpcfit_review "$@"; return; }
        [[ ! -e $hpcfit_dir/ready ]] || (cd "$hpcfit_dir/data" && find . ! -type d -cnewer ../ready \
            -exec mkdir -p "$HPCFIT_JOB_DIR/written-to-data" \; \
            -exec cp -Pv --parents --backup=numbered -t "$HPCFIT_JOB_DIR/written-to-data" {} + >&2)
    }
    trap hpcfit_on_term TERM HUP; trap 'kill -USR1 $!' USR1; trap 'kill -USR2 $!' USR2; trap : INT
    (trap - INT QUIT && "$@") <&0 &
    { while kill -0 $!; do wait $!; done; wait $!; set -- $?; } 2>/dev/null
    if flock -u 9 && flock -n 9; then hpcfit_keep "$1" || set -- $(($1 ? $1 : 1)); hpcfit_remove; fi; return "$1"
}
hpcfit_in_grace() { # A preempted job runs on for a while after its first SIGTERM.
    [[ $(timeout 9 squeue -h -j "$SLURM_JOB_ID" -O State,PreemptTime) == [RS]*:* ]]
}
hpcfit_stage() { # Copies $1 into that folder. A node's first task does it, and the others wait.
    hpcfit_fail() { echo "hpcfit: cannot stage the data on $(uname -n): $1" >&2; exit 1; }
    hpcfit_untar() { tar -xi --no-same-owner --checkpoint=200000 --checkpoint-action=echo=%T -C "$HPCFIT_DATA"; }
    { [[ -O $hpcfit_dir/held ]] && exec 8>"$hpcfit_dir/turn" && flock 8; } || hpcfit_fail "cannot make $hpcfit_dir"
    export HPCFIT_DATA=$hpcfit_dir/data _HPCFIT_DATA_SOURCE=$1 && set -o pipefail
    if [[ ! -e $HPCFIT_DATA ]]; then
        { mkdir "$HPCFIT_DATA" && [[ -r $1 ]]; } || hpcfit_fail "$1 is missing or unreadable"
        set -- "$1" 81920 "$(df -Pm "$hpcfit_dir" | awk 'NR == 2 {print $4}')"
        (($2 <= $3)) || hpcfit_fail "it needs $2M, and ${hpcfit_dir%/*} has $3M free"
        echo "hpcfit: staging $1 ($2M) to $HPCFIT_DATA" >&2
        [[ $(tail -c 1024 "$1" | tr -d '\0' | wc -c) == 0 ]] || hpcfit_fail "$1 is cut short"
        hpcfit_untar <"$1" || hpcfit_fail "copying failed"
        printf %s "$HPCFIT_DATA" >"$hpcfit_dir/ready" && echo "hpcfit: staged in $SECONDS s" >&2
    fi
    [[ -s $hpcfit_dir/ready ]] && HPCFIT_DATA=$(<"$hpcfit_dir/ready") && exec 8>&-
}
hpcfit_task() { # Each task starts here, and fills in what only it knows.
    hpcfit_stage "${SCRATCH?}"/scans.tar || exit
    set -- "${@//'{data}'/"${HPCFIT_DATA?}"}"
    exec "$@"
}
export -f hpcfit_on_term hpcfit_folder hpcfit_stage hpcfit_in_grace hpcfit_task
srun --cpus-per-task=48 --cpu-bind=none --kill-on-bad-exit=1 --export=ALL ${_HPCFIT_TASK:+bash "$_HPCFIT_TASK"} \
    bash -c 'hpcfit_folder hpcfit_task "$@"' task \
    python -m torch.distributed.run --nproc-per-node=4 --standalone --local-addr=127.0.0.1 -- \
    train.py --data '{data}'
command exit $?
