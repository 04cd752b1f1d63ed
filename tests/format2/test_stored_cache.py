"""A cache that a released hpcfit wrote. Never regenerate it: later releases must find and read it.

Its name comes from the dataset's fingerprint, so that must stay the same too.
"""

import shutil
from pathlib import Path

import hpcfit


def dataset():
    """Enough samples for two to share a record, in two forms, and one too large to share."""
    import numpy as np

    samples = [(index, f"s{index}") if index % 100 else None for index in range(2049)]
    samples[7] = {"x": np.arange(2500, dtype="i2"), "y": (0.5, b"\xff", ["é"])}
    return samples


def test_a_cache_is_found_and_read_whole(capfd):
    shutil.copytree(Path(__file__).parent / "cache", "cache")
    given, expected = dataset(), dataset()
    cached = hpcfit.cache(given, key="stored", folder="cache")
    assert "found 2,049 samples" in capfd.readouterr().err
    given.clear()  # So no sample can be computed.
    samples = list(cached)
    array, wanted = samples[7].pop("x"), expected[7].pop("x")
    assert (array.dtype, array.tolist()) == (wanted.dtype, wanted.tolist())
    assert samples == expected
