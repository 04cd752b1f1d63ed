"""Caches of format 1 serve the dataset that filled them, and no other that can be told from it."""

import hashlib
import json
import random
import struct
from pathlib import Path

import pytest
from cache.forms import Made

import hpcfit


def write_format_1(texts, epochs=None):
    """Write pairs of short strings as docs/development/cache-format.md says, one per chunk."""
    slots = len(texts)
    digest = hashlib.sha256(json.dumps(["old", slots // (epochs or 1), epochs]).encode()).digest()
    skeleton, start = b'["tuple",[["str"],["str"]]]', 80 + 9 * slots
    body, ends = b"", []
    for pair in texts:
        base = start + len(body)
        body += bytes([len(skeleton)]) + skeleton + b"\0"
        body += b"".join(bytes([len(text.encode())]) + text.encode() for text in pair)
        body += bytes([1 + len(skeleton), 0]) + struct.pack("<QIIB", base, 1, 1, 1)
        ends.append(start + len(body))
    header = struct.pack("<8sIIQ32s3Q", b"hpcfit\0c", 1, 1, slots, digest, ends[-1], slots, 1)
    file = Path(f"old-{digest[:8].hex()}.v1.cache")
    file.write_bytes(header + b"\1" * slots + struct.pack(f"<{slots}Q", *ends) + body)
    return file


def pairs(changed=()):
    return [("é", "changed" if index in changed else str(index)) for index in range(100)]


def lazily(samples):
    return Made(len(samples), lambda index: samples[index])


def serves(dataset, **options):
    cached = hpcfit.cache(dataset, key="old", folder=".", **options)
    return list(cached), not list(Path().glob("*.v2.cache"))


def test_it_serves_its_own_dataset_unchanged(capfd):
    file = write_format_1(pairs())
    before = file.read_bytes()
    for _ in range(2):
        assert serves(lazily(pairs())) == (pairs(), True)
        assert "found 100 samples" in capfd.readouterr().err
    assert file.read_bytes() == before


@pytest.mark.parametrize(
    ("form", "changed"), [(lazily, [99]), (lazily, range(40, 50)), (list, [1])]
)
def test_it_does_not_serve_another(form, changed, capfd):
    write_format_1(pairs())
    assert serves(form(pairs(changed))) == (pairs(changed), False)
    assert "another dataset has this key" in capfd.readouterr().err


def test_once_it_has_served_a_dataset_any_change_to_that_is_noticed():
    write_format_1(pairs())
    assert serves(lazily(pairs()))[1]
    assert serves(lazily(pairs([1]))) == (pairs([1]), False)


@pytest.mark.parametrize("epochs", [None, 1, 2])
def test_draws_of_a_datasets_own_generator_are_compared_by_their_other_parts(epochs):
    def dataset(label, generator):
        return Made(20, lambda index: (label, str(generator.random())))

    stored = [("train", str(slot)) for slot in range(20 * (epochs or 1))]
    write_format_1(stored, epochs)
    epochs = epochs or 1  # What a random dataset has to say.
    assert not serves(dataset("val", random.Random()), epochs=epochs)[1]
    for _ in range(2):
        assert serves(dataset("train", random.Random()), epochs=epochs)[0] == stored[:20]


def test_draws_of_the_global_generators_are_those_of_format_1():
    # What the release that wrote format 1 stored for this key.
    stored = [("a", "0.7101473367397603"), ("a", "0.26263644917590234")]
    write_format_1(stored, epochs=2)
    assert serves(Made(1, lambda index: ("a", str(random.random()))), epochs=2) == (
        stored[:1],
        True,
    )


def test_a_record_that_cannot_be_decoded_is_computed(capfd):
    file = write_format_1(pairs())
    assert serves(lazily(pairs()))[1]
    file.write_bytes(file.read_bytes().replace("é".encode() + b"\x0242", b"\xff\xff\x0242"))
    assert serves(lazily(pairs()))[0] == pairs()
    assert "is damaged" in capfd.readouterr().err
