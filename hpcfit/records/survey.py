"""How much of a dataset's loading goes to library code that boost has a hook for."""

import os
from typing import NamedTuple
from zlib import crc32

from hpcfit.records.folder import JobFolder
from hpcfit.records.formats import Format


class Survey(NamedTuple):
    """A few profiled batches. Only the parts of boost that were off in the job count."""

    dataset: str
    share: float
    """The share of their time that was spent in the hooks' library code."""
    hooks: tuple[str, ...]
    """The names of those hooks, the costliest first."""


SURVEY = Format(Survey, version=1)


def survey_file(folder: JobFolder, dataset: str) -> str:
    """Return the path of the survey for the dataset's class of this name."""
    return os.path.join(folder.path, f"survey-{crc32(dataset.encode(errors='replace')):08x}.json")
