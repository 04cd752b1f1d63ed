"""The errors whose fix is known. The troubleshooting page lists them from this table."""

import re
from typing import NamedTuple


class KnownError(NamedTuple):
    code: str
    signs: tuple[str, ...]
    """The words by which it is recognised. `…` stands for any text within a line."""
    fix: str

    def found_in(self, text: str) -> bool:
        patterns = (".{0,400}".join(map(re.escape, sign.split("…"))) for sign in self.signs)
        return bool(re.search("|".join(patterns), text))


# The first row that matches counts, so the special cases come before the general ones.
KNOWN_ERRORS = (
    KnownError(
        "conda-activate",
        ("before 'conda activate'", "not been properly configured to use 'conda activate'"),
        "A batch script does not read your .bashrc, so conda is not set up there. Before `conda "
        'activate`, add the line `source "$(conda info --base)/etc/profile.d/conda.sh"`.',
    ),
    KnownError(
        "faulty-gpu",
        (
            "uncorrectable ECC error",
            "uncorrectable NVLink error",
            "fallen off the bus",
            "GPU is lost",
        ),
        "A GPU of {host} is faulty. Submit the job again with `sbatch: {exclude: {host}}`, which "
        "is Slurm's --exclude, and tell the administrators.",
    ),
    KnownError(
        "gpu-out-of-memory",
        (
            "CUDA out of memory",
            "HIP out of memory",
            "CUDA error: out of memory",
            "_STATUS_ALLOC_FAILED",
        ),
        "The GPU ran out of memory. Use a smaller batch with gradient accumulation, or gradient "
        "checkpointing.",
    ),
    KnownError(
        "kernel-assertion",
        ("device-side assert triggered",),
        "An assertion failed in a GPU kernel, often because a label or an index is out of range. "
        "With CUDA_LAUNCH_BLOCKING=1 in `env`, the traceback shows the operation.",
    ),
    KnownError(
        "quota",
        ("Disk quota exceeded",),
        "Your quota of space or of files is used up. Make room, or write to scratch. Downloads "
        "go to your home folder unless HF_HOME and TORCH_HOME name another.",
    ),
    KnownError("disk-full", ("No space left",), "Make room on that disk, or write to another."),
    KnownError(
        "compile-cache",
        (
            "triton…Stale file handle",
            "torchinductor…Stale file handle",
            "Stale file handle…triton",
            "Stale file handle…torchinductor",
            "No such file…triton/cache",
            "No such file…torchinductor_",
        ),
        "Ranks that compile at once collide in a cache on a shared file system. Put "
        "TRITON_CACHE_DIR and TORCHINDUCTOR_CACHE_DIR on the node's own disk, or leave them unset.",
    ),
    KnownError(
        "no-locks",
        ("No locks available", "does not appear to support flock", "unable to lock file"),
        "That file system has no file locks. Move HF_HOME, or whatever else is locked, to one that "
        "has them, such as scratch. For HDF5 files, set HDF5_USE_FILE_LOCKING=FALSE.",
    ),
    KnownError(
        "wandb-offline",
        ("Run initialization has timed out", "Error communicating with wandb process"),
        "Compute nodes often have no internet. Set WANDB_MODE=offline in `env`, and run `wandb "
        "sync` on a login node afterwards.",
    ),
    KnownError(
        "no-internet",
        (
            "urlopen error",
            "Max retries exceeded with url",
            "LocalEntryNotFoundError",
            "OfflineModeIsEnabled",
            "couldn't connect to 'http",
            "Couldn't reach '…on the Hub",
        ),
        "Compute nodes often have no internet. Download the model or the data on a login node "
        "first, into a cache that the job can read.",
    ),
    KnownError(
        "cut-checkpoint",
        (
            "PytorchStreamReader failed reading zip archive",
            "Error while deserializing header",
            "pickle data was truncated",
            "unexpected EOF, expected",
        ),
        "The checkpoint is incomplete, as when a job ends while it saves. Resume from the one "
        "before. Saving under another name and then renaming the file prevents this.",
    ),
    KnownError(
        "own-ranks",
        ("starts its own ranks", "EADDRINUSE", "Address already in use"),
        "If the program starts its own ranks, use --launcher none. Otherwise it has a fixed port: "
        "let it read $MASTER_PORT.",
    ),
    KnownError(
        "open-files",
        ("Too many open files", "received 0 items of ancdata"),
        "Each tensor of a batch holds a file open for as long as it is kept. Keep `.clone()`s of "
        "batches, or call torch.multiprocessing.set_sharing_strategy('file_system').",
    ),
    KnownError(
        "missing-module",
        ("No module named",),
        "The job's Python lacks that. Activate its environment in `setup`, or use --python.",
    ),
    KnownError(
        "missing-script",
        ("can't open file",),
        "Check the script's name. A relative path starts in the folder of submission.",
    ),
    KnownError(
        "missing-file",
        ("FileNotFoundError", "NotADirectoryError"),
        "Check the path. A relative one starts in the folder of submission, and staged data is "
        "at {data}.",
    ),
    KnownError(
        "unused-parameters",
        ("Expected to have finished reduction",),
        "Some parameters got no gradient. Give DDP find_unused_parameters=True, or freeze them.",
    ),
    KnownError(
        "no-gpu",
        (
            "No CUDA GPUs",
            "not compiled with CUDA",
            "NVIDIA driver",
            "no kernel image",
            "invalid device ordinal",
        ),
        "Check that the job asks for the GPUs that the script uses, and run `hpcfit doctor` on "
        "the node to check this build of torch.",
    ),
    KnownError(
        "rank-timeout",
        (
            "Watchdog caught collective operation timeout",
            "Timed out waiting…operation to complete",
            "DistStoreError",
            "wait timeout after",
        ),
        "This rank gave up waiting for another. Let all ranks take the same steps and join the "
        "same collectives. If one has long work of its own, such as an evaluation, raise the "
        "`timeout` of init_process_group.",
    ),
    KnownError("setup", ("hpcfit: setup failed",), "Correct that line of `setup`."),
    KnownError(
        "arguments",
        (
            ": error: unrecognized arguments",
            ": error: argument ",
            ": error: the following arguments are required",
        ),
        "Correct the command's arguments.",
    ),
)


def known_error(text: str) -> KnownError | None:
    return next((each for each in KNOWN_ERRORS if each.found_in(text)), None)
