"""Every variable that hpcfit sets in a job.

Those that start with `_HPCFIT_` are private between a script and its own copy of the runtime. Never
rename one: a script that is copied without that runtime uses whichever hpcfit is installed.
"""

PRIVATE_PREFIX = "_HPCFIT_"

# These are for the training to read.
WORKERS = "HPCFIT_WORKERS"
THREADS = "HPCFIT_THREADS"
DATA = "HPCFIT_DATA"
INDEX = "HPCFIT_INDEX"
JOB_DIR = "HPCFIT_JOB_DIR"
RUN_DIR = "HPCFIT_RUN_DIR"
FOR_PLACEHOLDERS = {
    "{workers}": f"${WORKERS}",
    "{threads}": f"${THREADS}",
    "{data}": f"${DATA}",
    "{run_dir}": f"${RUN_DIR}",
}
"""The variable that a user's own script writes in place of each placeholder."""
OF_AN_ENCLOSING_JOB = ("RANK", "LOCAL_RANK", "WORLD_SIZE", DATA, INDEX)
"""A job that is started from inside another must not inherit these, nor the private ones."""
OF_A_RANK = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE")
"""torch's variables, which hpcfit sets unless the job's `env` does."""

# Set by the user, for the hooks.
DISABLE = "HPCFIT_DISABLE"
"""The names of hooks to leave out, with commas between them."""
STRICT = "HPCFIT_STRICT"
"""If this is set, a hook that fails raises instead of turning itself off."""
KERNELS = "HPCFIT_KERNELS"
"""The widest instruction set that the kernels may use."""

# Set by the script.
START_DIR = "_HPCFIT_START"
"""The folder that the job was submitted from, where relative paths start."""
TAG = "_HPCFIT_TAG"
"""A tag that makes the names of this attempt's folders on a node unique."""
STOP_FILE = "_HPCFIT_STOP"
"""The path of a file that appears when the time limit is near or the job is preempted."""
REQUEUE_FILE = "_HPCFIT_REQUEUE"
"""The path of a file that the training creates once it has saved."""
DATA_BIND = "_HPCFIT_DATA_BIND"
"""The data's path, written for a container's --bind."""
NODE_DIR = "_HPCFIT_NODE_DIR"
"""The job's private folder in this node's RAM."""

# Set by the runtime's shell scripts.
PLAN_FILE = "_HPCFIT_PLAN_FILE"
GUARD = "_HPCFIT_GUARD"
"""The folder of tune's file guard."""
JOB = "_HPCFIT_JOB"
"""Slurm's id of the job that all these variables belong to, or nothing outside Slurm."""
SCRIPT_LIMITS = "_HPCFIT_SCRIPT_LIMITS"
"""NAME=VALUE for each limit that a generated script sets."""
LIBRARY = "_HPCFIT_LIB"
"""The job's copy of the runtime."""
PYTHON = "_HPCFIT_PYTHON"
"""hpcfit's own interpreter, which runs the monitor and the slot runner."""
TASK_SCRIPT = "_HPCFIT_TASK"
"""The script that prepares a task and then runs its arguments."""
SCRIPT_LINES = "_HPCFIT_LINES"
"""The script's own text, to quote the `setup` line that failed."""
OWNER = "_HPCFIT_OWNER"
"""Marks the processes that must not outlive `hpcfit run`, or the slot runner."""
CACHE_BYTES = "_HPCFIT_CACHE_BYTES"
REQUEUES = "_HPCFIT_REQUEUES"
"""How often the time limit has made the job requeue itself."""
ALL_SIGNALLED = "_HPCFIT_ALL_SIGNALLED"
"""Set if this cluster preempts jobs and its signals reach every process of a task."""

# Set in a rank, for the processes that it starts.
JOB_CPUS = "_HPCFIT_CPUS"
"""The job's CPU affinity mask on this node, as the task's first Python found it."""
PINNED = "_HPCFIT_PINNED"
"""LOCAL_RANK:PID of the process that was pinned."""
LAUNCHER_STARTED = "_HPCFIT_LAUNCHER_STARTED"
"""When the Python that starts this node's ranks began, in milliseconds of Unix time."""
OUTER_GROUP = "_HPCFIT_OUTER_GROUP"
"""WORLD_SIZE:MASTER_PORT as hpcfit's launcher set them, which a script may overwrite."""
GROUP_CHECKED = "_HPCFIT_GROUP"
"""Set once the rank has formed a process group, or has been warned that it lacks one."""
TUNE_STARTED = "_HPCFIT_TUNE_STARTED"
"""Set if an ancestor of this process already watches for hangs."""
SAID = "_HPCFIT_SAID"
"""Marks the log lines that an ancestor process has written, if there is no node folder."""
OWN_HUGE_PAGES = "_HPCFIT_HUGE_PAGES"
"""Set if boost, and not the user, has set torch's variable for huge pages."""
RESTARTED = "_HPCFIT_RESTARTED"
"""The state that a Python must restore after it has re-executed itself."""

# Set in a user's own script, which calls `hpcfit env`.
LIMITS = "_HPCFIT_LIMITS"
"""NAME=VALUE for each limit that hpcfit has set. Any other value is the user's."""
PLACE = "_HPCFIT_PLACE"
"""Identifies the launch that an ancestor process was already pinned and limited for."""
SHARE = "_HPCFIT_SHARE"
"""PROCESSES:CORES of that launch on this node."""
FOUND_RANK, FOUND_LOCAL_RANK = "_HPCFIT_RANK", "_HPCFIT_LOCAL_RANK"
FOUND_WORLD_SIZE = "_HPCFIT_WORLD_SIZE"
"""The ranks as srun or mpirun set them. Setting torch's variables would change the training."""

# This may be set together with DATA.
DATA_SOURCE = "_HPCFIT_DATA_SOURCE"
"""The absolute path that the data was staged from, by which the cache tells datasets apart."""
