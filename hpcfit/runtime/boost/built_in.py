"""What the kernel, torch and glibc offer for large arrays, where there is no tcmalloc.

Huge pages come first: they make mapping cheap, and take less memory than keeping freed arrays.
"""

import os
import re
from importlib.util import find_spec

from hpcfit.core.files import read_text
from hpcfit.core.units import MIB, format_size
from hpcfit.records.variables import OWN_HUGE_PAGES
from hpcfit.runtime.hooks.hook import release_of

KERNEL_HUGE_PAGES = "/sys/kernel/mm/transparent_hugepage/enabled"
HUGE_PAGE_SIZE = "/sys/kernel/mm/transparent_hugepage/hpage_pmd_size"
# With 64K pages, as on Grace, a huge page has 512M, which no array of a sample fills.
_LARGEST_USEFUL_PAGE = 32 * MIB
_TORCH_HUGE_PAGES = "THP_MEM_ALLOC_ENABLE"
# Under that variable, old releases give every tensor a page of its own, however small it is.
_TORCH_SPARES_SMALL_TENSORS = [2, 13]
_GLIBC_HAS_HUGE_PAGES = [2, 35]
_KEPT_BYTES, _MOST_OF_OLD_GLIBC = 256 * MIB, 32 * MIB
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_OWN_SETTINGS = re.compile(
    rf"\b{_TORCH_HUGE_PAGES}|\bMALLOC_(MMAP|TRIM|TOP)_\w*|glibc\.malloc\.(mmap|trim|top|hugetlb)\w*"
)


def built_in_setting(*, restartable: bool) -> tuple[str, dict[str, str]]:
    """Apply the best available setting.

    Return its description, and any variables that only take effect when a process starts.
    """
    # Undo a parent's choice, since this Python may have another torch.
    if os.environ.pop(OWN_HUGE_PAGES, None):
        os.environ.pop(_TORCH_HUGE_PAGES, None)
    tunables, kernel = os.environ.get("GLIBC_TUNABLES"), read_text(KERNEL_HUGE_PAGES)
    if int(read_text(HUGE_PAGE_SIZE) or 0) > _LARGEST_USEFUL_PAGE:
        kernel = ""
    if own := _OWN_SETTINGS.search(" ".join([*os.environ, tunables or ""])):
        return f"keeping the job's own {own[0]}", {}
    if "[always]" in kernel:
        return "the kernel already gives large arrays huge pages", {}
    if "[madvise]" in kernel and _torch_version() >= _TORCH_SPARES_SMALL_TENSORS:
        os.environ[_TORCH_HUGE_PAGES] = os.environ[OWN_HUGE_PAGES] = "1"
        return "huge pages for torch's large tensors", {}
    if "[madvise]" in kernel and restartable and _glibc_version() >= _GLIBC_HAS_HUGE_PAGES:
        tunables = ":".join(filter(None, (tunables, "glibc.malloc.hugetlb=1")))
        return "huge pages from glibc", {"GLIBC_TUNABLES": tunables}
    import ctypes

    mallopt = ctypes.CDLL(None).mallopt
    for size in (_KEPT_BYTES, _MOST_OF_OLD_GLIBC):
        # The trim threshold alone would do harm: it stops glibc from raising the mmap threshold.
        if mallopt(_M_MMAP_THRESHOLD, size) and mallopt(_M_TRIM_THRESHOLD, _KEPT_BYTES):
            return f"glibc reuses freed arrays of up to {format_size(size)}", {}
    return "off", {}


def _torch_version() -> list[int]:
    if not ((spec := find_spec("torch")) and spec.origin):
        return []
    text = read_text(os.path.join(os.path.dirname(spec.origin), "version.py"))
    return release_of("".join(re.findall(r"^__version__\b.*", text, re.MULTILINE)))


def _glibc_version() -> list[int]:
    return release_of(os.confstr("CS_GNU_LIBC_VERSION") or "")
