"""Every variable that hpcfit sets in a job.

Those that start with `_HPCFIT_` are private between a script and its own copy of the runtime.
A script that is carried alone meets whichever hpcfit its environment has, so none is ever renamed.
"""

PRIVATE_PREFIX = "_HPCFIT_"

# For the training.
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
"""What a script of the user's own writes in their place."""
OF_AN_ENCLOSING_JOB = ("RANK", "LOCAL_RANK", "WORLD_SIZE", DATA, INDEX)
"""A job that is started from inside another must not inherit these, nor the private ones."""
OF_A_RANK = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE")
"""torch's variables, which hpcfit sets unless the job's `env` does."""

# Set by the user, for the hooks.
DISABLE = "HPCFIT_DISABLE"
"""The names of hooks to leave out, with commas between them."""
STRICT = "HPCFIT_STRICT"
"""A hook that fails raises, instead of stepping aside."""
KERNELS = "HPCFIT_KERNELS"
"""The widest instruction set that the kernels may use."""

# Set by the script.
START_DIR = "_HPCFIT_START"
"""The folder of submission, where relative paths start."""
TAG = "_HPCFIT_TAG"
"""Tells this attempt's folders on a node from others'."""
STOP_FILE = "_HPCFIT_STOP"
"""Exists once the time limit is near, or the job is preempted."""
REQUEUE_FILE = "_HPCFIT_REQUEUE"
"""The training makes it once it has saved."""
DATA_BIND = "_HPCFIT_DATA_BIND"
"""The data's path, written for a container's --bind."""
NODE_DIR = "_HPCFIT_NODE_DIR"
"""The job's private folder in this node's RAM."""

# Set by the runtime's shell half.
PLAN_FILE = "_HPCFIT_PLAN_FILE"
GUARD = "_HPCFIT_GUARD"
"""The folder of tune's guard for files."""
JOB = "_HPCFIT_JOB"
"""Slurm's id of the job that all these variables belong to, or nothing outside Slurm."""
SCRIPT_LIMITS = "_HPCFIT_SCRIPT_LIMITS"
"""NAME=VALUE for each limit that a generated script sets."""
LIBRARY = "_HPCFIT_LIB"
"""The job's copy of the runtime."""
PYTHON = "_HPCFIT_PYTHON"
"""hpcfit's own interpreter, for the monitor and the slot runner."""
TASK_SCRIPT = "_HPCFIT_TASK"
"""Prepares a task, and then runs its arguments."""
SCRIPT_LINES = "_HPCFIT_LINES"
"""The script's own text, to quote the `setup` line that failed."""
OWNER = "_HPCFIT_OWNER"
"""Marks the processes that must not outlive `hpcfit run`, or the slot runner."""
CACHE_BYTES = "_HPCFIT_CACHE_BYTES"
REQUEUES = "_HPCFIT_REQUEUES"
"""How often the time limit has made the job requeue itself."""
ALL_SIGNALLED = "_HPCFIT_ALL_SIGNALLED"
"""This cluster preempts jobs, and its signals reach every process of a task."""

# Set in a rank, for the processes that it starts.
JOB_CPUS = "_HPCFIT_CPUS"
"""The job's mask on this node, as the task's first Python found it."""
PINNED = "_HPCFIT_PINNED"
"""LOCAL_RANK:PID of the process that was pinned."""
OUTER_GROUP = "_HPCFIT_OUTER_GROUP"
"""WORLD_SIZE:MASTER_PORT as hpcfit's launcher set them, which a script may overwrite."""
GROUP_CHECKED = "_HPCFIT_GROUP"
"""The rank has formed a process group, or has been warned of lacking one."""
TUNE_STARTED = "_HPCFIT_TUNE_STARTED"
"""A process above this one watches for hangs."""
SAID = "_HPCFIT_SAID"
"""The lines that a process above this one has written, where the node has no folder."""
OWN_HUGE_PAGES = "_HPCFIT_HUGE_PAGES"
"""torch's variable for huge pages is boost's, and not the user's."""
RESTARTED = "_HPCFIT_RESTARTED"
"""What a Python that has started itself again must put back."""

# In a script of the user's own.
LIMITS = "_HPCFIT_LIMITS"
"""NAME=VALUE for each limit that hpcfit has set. Any other value is the user's."""
PLACE = "_HPCFIT_PLACE"
"""The launch that a process above this one was fitted to."""
SHARE = "_HPCFIT_SHARE"
"""PROCESSES:CORES of that launch on this node."""
FOUND_RANK, FOUND_LOCAL_RANK = "_HPCFIT_RANK", "_HPCFIT_LOCAL_RANK"
FOUND_WORLD_SIZE = "_HPCFIT_WORLD_SIZE"
"""As srun or mpirun has them. Setting torch's own would change what the training does."""

# Optional, beside DATA.
DATA_SOURCE = "_HPCFIT_DATA_SOURCE"
"""The absolute path that the data was staged from, by which the cache tells datasets apart."""
