"""The speed and peak memory of what `allocator` chooses among, on nnU-Net's loader with kernels.

Other allocators are measured if the dynamic linker finds them, as through LD_LIBRARY_PATH.
"""

import subprocess
from functools import partial
from pathlib import Path

from boost_nnunet import cases, train
from boost_setup import PYTHON, installed, options
from harness import ENV, compare

KEPT = str(256 << 20)
CHOICES = {
    "glibc": {},
    "tcmalloc": {"LD_PRELOAD": "libtcmalloc_minimal.so.4"},
    "torch's huge pages": {"THP_MEM_ALLOC_ENABLE": "1"},
    "glibc's huge pages": {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"},
    "glibc keeping 256M": {"MALLOC_MMAP_THRESHOLD_": KEPT, "MALLOC_TRIM_THRESHOLD_": KEPT},
    "jemalloc": {"LD_PRELOAD": "libjemalloc.so.2"},
    "mimalloc": {"LD_PRELOAD": "libmimalloc.so.3"},
}


def loads(variables: dict[str, str]) -> bool:
    return not subprocess.run([PYTHON, "-c", ""], env=ENV | variables, capture_output=True).stderr


def milliseconds(folder: Path, batches: int, name: str, peaks: dict[str, float]) -> float:
    arguments = folder, "--warm-up", batches // 4, "--batches", batches
    result = train(arguments, {"boost": ["kernels"]}, **CHOICES[name])
    peaks[name] = max(peaks.get(name, 0), result.peak_mib)
    return 1000 * result.cpu_seconds / result.samples


if __name__ == "__main__" and installed("nnunetv2"):
    given, peaks = options(__doc__, list(CHOICES)), {}
    with cases("ct") as folder:
        measure = partial(milliseconds, folder, 1 if given.tiny else 16)
        names = [name for name in given.row if loads(CHOICES[name])]
        variants = {name: partial(measure, name, peaks) for name in names}
        compare("CPU milliseconds a sample", variants, given.repeats)
    print("\nThe worker's peak MiB")
    for name, peak in peaks.items():
        print(f"  {name:<44} {peak:>9.0f}")
