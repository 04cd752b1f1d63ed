"""All that can be seen of a pipeline's result, for the scripts that compare `preprocess`."""

import enum
import gzip
import random

import numpy as np
import torch


def seen(result, step_ids=()):
    """Values, types, strides, attributes, and which parts are one. The result is then spoilt.

    MONAI's history has the ids of the steps, but also those of helpers that lived for one call.
    """
    objects, storages, spoil = {}, {}, []

    def walk(value):
        kind = type(value)
        if isinstance(value, np.generic):
            return kind, value.tobytes()
        if isinstance(value, tuple):
            if value and isinstance(value[0], str) and value[0] == "id":
                return value[1] in step_ids and value[1]
            return kind, [walk(each) for each in value]
        has_attributes = hasattr(value, "__dict__") and not isinstance(value, type | enum.Enum)
        if not (has_attributes or isinstance(value, dict | list | np.ndarray)):
            return kind, repr(value)
        if id(value) in objects:
            return "the same as", objects[id(value)][0]
        objects[id(value)] = len(objects), value
        content = None
        if isinstance(value, torch.Tensor):
            plain = value.as_subclass(torch.Tensor)
            storage = plain.untyped_storage()
            shared = storages.setdefault(storage.data_ptr(), len(storages)), storage.nbytes()
            layout = plain.dtype, plain.shape, plain.stride(), plain.storage_offset()
            content = shared, layout, plain.numpy().tobytes()
            spoil.append(plain.numpy())
        elif isinstance(value, np.ndarray):
            flags = value.flags.writeable, value.flags.owndata
            content = value.dtype, value.shape, value.strides, flags, value.tobytes()
        elif isinstance(value, dict):
            content = [walk(item) for item in dict.items(value)]
        elif isinstance(value, list):
            content = [walk(each) for each in value]
        elif hasattr(value, "getbands"):
            return kind, value.mode, value.size, walk(value.info), value.readonly, value.tobytes()
        elif callable(value):
            return repr(value)
        return kind, content, has_attributes and [walk(item) for item in vars(value).items()]

    found = walk(result)
    for array in spoil:
        if array.size > 100:  # Small ones may be the steps' own arguments.
            array[...] = 1
    return found


def seeded(make, seed=0, step_ids=()):
    """Return a read for `Boost.compare`: what `make` returns, and the random numbers after it."""

    def read():
        torch.manual_seed(seed), np.random.seed(seed), random.seed(seed)
        return seen(make(), step_ids), torch.rand(3).tolist(), np.random.rand(), random.random()

    return read


def scan(seed=0, *, label=False, shape=(20, 18, 12), spacing=(-0.8, 0.9, 2.5), order="<"):
    """The bytes of a .nii.gz file, with a body in the middle of air."""
    import nibabel

    rng, values = np.random.default_rng(seed), np.full(shape, 0 if label else -1000, "i2")
    inside = values[3:-2, 2:-3, 1:-1]
    inside[...] = rng.integers(0, 3 if label else 200, inside.shape)
    header = nibabel.Nifti1Header(None, order)
    image = nibabel.Nifti1Image(values, np.diag([*spacing, 1]), header, dtype="i2")
    return gzip.compress(image.to_bytes(), mtime=0)
