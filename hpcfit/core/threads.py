"""The thread pools that trainings load, and the variables that size them."""

from typing import NamedTuple


class Pool(NamedTuple):
    variable: str
    libraries: tuple[str, ...] = ()
    """Substrings that identify the paths of the libraries with this pool."""


# torch sizes its own pool from these two variables, and MKL_NUM_THREADS takes precedence.
TRAINER_POOLS = (
    Pool("OMP_NUM_THREADS", ("libgomp", "libiomp", "libomp")),
    Pool("MKL_NUM_THREADS", ("libmkl",)),
)
LOADER_POOLS = (
    Pool("OPENBLAS_NUM_THREADS", ("openblas",)),
    Pool("BLIS_NUM_THREADS", ("libblis",)),
    Pool("NUMEXPR_NUM_THREADS", ("/numexpr/",)),
    Pool("NUMBA_NUM_THREADS", ("/numba/",)),
    Pool("OPENCV_FOR_THREADS_NUM", ("/cv2",)),
    Pool("ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS", ("/SimpleITK/",)),
    Pool("RAYON_NUM_THREADS", ("/tokenizers/",)),
    Pool("POLARS_MAX_THREADS", ("polars",)),
    Pool("ARROW_IO_THREADS"),
    Pool("BLOSC_NTHREADS", ("blosc",)),
)
POOLS = TRAINER_POOLS + LOADER_POOLS
TRAINER_VARIABLES = tuple(pool.variable for pool in TRAINER_POOLS)
LOADER_VARIABLES = tuple(pool.variable for pool in LOADER_POOLS)

# Any of these pins the main thread to one CPU on `import torch`, and workers inherit that.
BINDING_VARIABLES = ("OMP_PROC_BIND", "OMP_PLACES", "KMP_AFFINITY", "GOMP_CPU_AFFINITY")

# torch itself uses at most this many compile threads.
_MOST_COMPILE_THREADS = 32


def pool_limits(
    cores: int, workers: int, trainer_threads: int, loader_threads: int
) -> dict[str, str]:
    """Return the environment variables that limit one process's thread pools to its cores."""
    values = {
        **dict.fromkeys(TRAINER_VARIABLES, trainer_threads),
        **dict.fromkeys(LOADER_VARIABLES, loader_threads),
        "TOKENIZERS_PARALLELISM": "false",
        "TORCHINDUCTOR_COMPILE_THREADS": min(cores, _MOST_COMPILE_THREADS),
        "nnUNet_n_proc_DA": workers,
    }
    return {name: str(value) for name, value in values.items()}
