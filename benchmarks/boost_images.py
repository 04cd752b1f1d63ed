"""Images after the first epoch: a plain dataset beside a rewrite for DALI, and timm's loader."""

from boost_setup import against_python, dataset, installed, options
from harness import target

# The training, the files, their number and size, and the target.
ROWS = {
    "jpeg-720p": ("pillow", ".jpg", 384, (1280, 720), 2),
    "png": ("pillow", ".png", 128, (1600, 800), 10),
    "timm-1080p": ("timm", ".jpg", 192, (1920, 1080), 2),
}

if __name__ == "__main__":
    given = options(__doc__, list(ROWS))
    for row in given.row:
        kind, suffix, files, size, least = ROWS[row]
        if kind == "timm" and not installed("timm"):
            continue
        peers = {"DALI": "dali"} if row == "jpeg-720p" and installed("nvidia.dali") else {}
        with dataset(suffix, 16 if given.tiny else files, *size) as folder:
            times = against_python(row, kind, [folder], given, peers=peers)
        target("times python", times["boost"], least=least)
        if peers:
            target("times DALI on the CPU", times["boost"] / times["DALI"], least=1)
