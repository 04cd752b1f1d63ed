#!/bin/bash
# Written by hpcfit 0.1.0. Processes per node: 5; cores each: 9; workers: 8; threads per worker: 1.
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
#SBATCH --requeue
#SBATCH --signal=B:USR1@300

cd "${SLURM_SUBMIT_DIR:?start this script with sbatch}" || exit
unset RANK LOCAL_RANK WORLD_SIZE HPCFIT_DATA HPCFIT_INDEX "${!_HPCFIT_@}" # of an enclosing job
export HPCFIT_JOB_DIR=$PWD/hpcfit-jobs/$SLURM_JOB_ID _HPCFIT_TAG=$SLURM_JOB_ID.$RANDOM
# hpcfit's runtime starts each run on its own GPU and cores, and records how the job goes.
mkdir -p "$HPCFIT_JOB_DIR"; source "${HPCFIT_JOB_DIR%/*}/lib/job-0123456789ab/runtime.sh" 3>&2 2>/dev/null ||
    { echo "hpcfit: packed runs need ${HPCFIT_JOB_DIR%/*}/lib: carry it along, or submit from here" >&2; exit 1; }

# Slurm warns only this shell of the time limit, and the ranks learn of it through a file.
export _HPCFIT_STOP=$HPCFIT_JOB_DIR/stop.${SLURM_RESTART_COUNT:-0}
export _HPCFIT_REQUEUE=$_HPCFIT_STOP.saved && rm -f "$_HPCFIT_STOP" "$_HPCFIT_REQUEUE"
trap 'echo "hpcfit: the time limit is near" >&2; touch "$_HPCFIT_STOP"' USR1

# Thread limits, set before Python starts.
unset OMP_PROC_BIND OMP_PLACES KMP_AFFINITY GOMP_CPU_AFFINITY
export OMP_NUM_THREADS=1 MKL_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 BLIS_NUM_THREADS=1 NUMEXPR_NUM_THREADS=1 \
    NUMBA_NUM_THREADS=1 OPENCV_FOR_THREADS_NUM=1 ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS=1 RAYON_NUM_THREADS=1 \
    POLARS_MAX_THREADS=1 ARROW_IO_THREADS=1 BLOSC_NTHREADS=1 TOKENIZERS_PARALLELISM=false \
    TORCHINDUCTOR_COMPILE_THREADS=9 nnUNet_n_proc_DA=8 HPCFIT_WORKERS=8 HPCFIT_THREADS=1 PYTHONUNBUFFERED=1

hpcfit_task() { # Each task starts here, and fills in what only it knows.
    hpcfit_stage "${SCRATCH?}"/scans.tar || exit
    set -- "${@//'{data}'/"${HPCFIT_DATA?}"}"
    exec "$@"
}
export -f hpcfit_on_term hpcfit_folder hpcfit_stage hpcfit_task
srun --cpus-per-task=48 --cpu-bind=none --kill-on-bad-exit=1 --export=ALL ${_HPCFIT_TASK:+bash "$_HPCFIT_TASK"} \
    bash -c 'hpcfit_folder hpcfit_task "$@"' task \
    "$_HPCFIT_PYTHON" -E "$_HPCFIT_LIB" slots \
    python train.py --fold '{index}' --data '{data}' &
while kill -0 $! 2>/dev/null; do wait $!; done; wait $!; status=$?
if ((status == 0)) && [[ -e $_HPCFIT_REQUEUE ]]; then
    status=1
    if [[ ! -e $_HPCFIT_STOP.preempted ]] && ((${_HPCFIT_REQUEUES:-${SLURM_RESTART_COUNT:-0}} >= 10)); then
        echo "hpcfit: the job is unfinished, and max_requeues (10) is used up" >&2
    elif [[ $(timeout 60 squeue -h -j "$SLURM_JOB_ID" -o %T) == RUNNING ]]; then
        echo "hpcfit: requeueing the job" >&2
        timeout 60 scontrol requeue "$SLURM_JOB_ID" && exit
    fi
fi
command exit "$status"
