"""Patches of volumes after the first epoch, from plain datasets."""

from boost_setup import against_python, dataset, installed, options
from harness import target

# The files, their number, the packages that the training needs, and the target.
ROWS = {
    "nibabel": (".nii.gz", 24, ["nibabel"], 5),
    "npz": (".npz", 24, [], 5),
}

if __name__ == "__main__":
    given = options(__doc__, list(ROWS))
    for row in given.row:
        suffix, files, packages, least = ROWS[row]
        if not installed(*packages):
            continue
        with dataset(suffix, 2 if given.tiny else files) as folder:
            times = against_python(row, row, [folder], given)
        target("times python", times["boost"], least=least)
