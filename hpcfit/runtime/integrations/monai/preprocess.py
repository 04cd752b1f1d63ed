"""Keeping the result of the fixed steps with which a MONAI `Compose` starts."""

import os
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import takewhile
from typing import Any

from hpcfit.runtime.boost.decode.sources import path_of
from hpcfit.runtime.boost.preprocess.keeping import Input, Preprocessor
from hpcfit.runtime.boost.preprocess.libraries import Library, Unknown
from hpcfit.runtime.hooks.hook import InstalledHook
from hpcfit.runtime.hooks.wrapping import hidden, replacing

# Each step is known in both its forms, such as Spacing and Spacingd. None of them draws a random
# number, keeps state, removes a key, or reads a key that its arguments do not name.
STEPS = """
    LoadImage EnsureChannelFirst EnsureType ToTensor ToNumpy CastToType SqueezeDim RepeatChannel
    Transpose Identity ConcatItems CopyItems MapLabelValue LabelToMask AsDiscrete FgBgToIndices
    ConvertToMultiChannelBasedOnBratsClasses Orientation Spacing SpatialResample Resize Flip
    Rotate90 ScaleIntensity ScaleIntensityRange ScaleIntensityRangePercentiles NormalizeIntensity
    ShiftIntensity ThresholdIntensity AdjustContrast GaussianSmooth CropForeground SpatialCrop
    CenterSpatialCrop Pad SpatialPad BorderPad DivisiblePad ResizeWithPadOrCrop
""".split()
# These read only the file that they are given, if its name ends in one of these ways.
_READERS = ("NibabelReader", "PILReader", "NumpyReader")
_SUFFIXES = (".nii", ".nii.gz", ".png", ".jpg", ".jpeg", ".bmp", ".npy", ".npz")
_MODULES = (
    *("monai.transforms.", "monai.utils.type_conversion", "monai.networks.layers.spatial"),
    *("monai.data.image_reader", "monai.data.meta_", "monai.data.utils"),
)


def adapt(monai: Any, hook: InstalledHook) -> None:
    transforms, original = monai.transforms, monai.transforms.Compose.__call__
    known = [getattr(transforms, name + form, None) for name in STEPS for form in ("", "d")]
    known += [getattr(monai.data, name) for name in (*_READERS, "MetaTensor")]
    known += [transforms.utils.is_positive]
    library = Library(monai, _MODULES, filter(None, known), partial(_attributes, monai))
    preprocessor = Preprocessor(hook, monai, library)
    loaders = transforms.LoadImage, transforms.LoadImaged

    @replacing(transforms.Compose, "__call__")
    def call(
        self: Any,
        input_: Any,
        start: Any = 0,
        end: Any = None,
        threading: Any = False,
        lazy: Any = None,
    ) -> Any:
        prefix = None
        # CacheDataset and its kin ask for a range of steps, and keep the result themselves.
        whole = type(start) is int and not start and end is None and not threading
        if whole and type(self) is transforms.Compose and self.log_stats is False:
            steps = _eager_steps(monai, self.transforms, self._lazy if lazy is None else lazy)
            if steps and type(steps[0]) in loaders:
                prefix = preprocessor.find(steps, partial(_input, monai, self, input_))
        if prefix is None:
            return original(self, input_, start, end, threading, lazy)

        @hidden
        def run(data: Any, start: int, end: int | None) -> Any:
            return original(self, data, start, end, threading, lazy)

        count = len(prefix.steps)
        data = preprocessor.result(prefix, partial(run, prefix.input.data, 0, count))
        if type(input_) is dict:
            data = input_ | data
        return run(data, count, None) if count < len(self.transforms) else data


def _eager_steps(monai: Any, steps: Any, lazy: Any) -> list[Any]:
    """Return the steps before the first lazy one, whose work is merged with that of later ones."""

    def is_eager(step: Any) -> bool:
        can_wait = isinstance(step, monai.transforms.LazyTrait)
        return not (can_wait and (getattr(step, "_lazy", True) if lazy is None else lazy))

    return list(takewhile(is_eager, steps)) if type(steps) in (list, tuple) else []


def _attributes(monai: Any, value: Any) -> dict[str, Any]:
    if type(value) is monai.data.MetaTensor:
        raise Unknown
    found: dict[str, Any] = vars(value).copy()
    found.pop("filenames", None)  # A reader notes the files of its last call.
    if isinstance(value, monai.transforms.TraceableTransform):
        found.pop("_tracing", None)
        found["tracing"] = value.tracing
    if "readers" in found:
        if any(type(each).__module__ != "monai.data.image_reader" for each in value.readers):
            raise Unknown
        found["readers"] = tuple(filter(_is_known_reader, value.readers))
    modes = found["mode"] if type(found.get("mode")) is tuple else [found.get("mode")]
    # NumPy's padding mode "empty" leaves memory as it finds it.
    on_cpu = str(found.get("device")) in ("None", "cpu") and not found.get("to_gpu")
    if not on_cpu or any(isinstance(mode, str) and mode == "empty" for mode in modes):
        raise Unknown
    return found


def _is_known_reader(reader: Any) -> bool:
    return type(reader).__name__ in _READERS


def _input(
    monai: Any, compose: Any, data: Any, steps: Sequence[Any], strings: set[str]
) -> Input | None:
    transforms, files = monai.transforms, list[str]()
    loaders = [each for each in steps if type(each).__name__.startswith("LoadImage")]
    in_dict = type(data) is dict
    if any(isinstance(step, transforms.MapTransform) != in_dict for step in steps):
        return None
    if not in_dict:
        if len(loaders) > 1 or not path_of(data):
            return None
        files += _files(loaders[0], data)
    elif monai.config.USE_META_DICT or any(
        isinstance(value, monai.data.MetaTensor) for value in data.values()
    ):
        return None
    else:
        # An earlier step could have put another file's name where a later loader looks.
        if loaders != list(steps[: len(loaders)]):
            return None
        for step in loaders:
            for key in filter(data.__contains__, step.keys):
                files += _files(step._loader, data[key])
        # Entries that no step names are left out, so that items with the same files share a result.
        if not all(isinstance(key, str) for step in steps for key in step.keys):
            return None
        named = tuple(strings)
        data = {k: v for k, v in data.items() if type(k) is not str or k.startswith(named)}
    of_pillow = getattr(sys.modules.get("PIL.ImageFile"), "LOAD_TRUNCATED_IMAGES", False)
    of_monai = monai.data.get_track_meta(), monai.config.USE_COMPILED
    settings = files, of_monai, bool(of_pillow), int(compose.map_items), bool(compose.unpack_items)
    return Input(data, files, settings) if files else None


def _files(loader: Any, names: Any) -> Iterator[str]:
    paths = [path_of(name) or "" for name in (names if type(names) in (list, tuple) else [names])]
    if loader.expanduser:
        paths = list(map(os.path.expanduser, paths))
    # MONAI tries its readers from the last, and skips those of other formats unless one was named.
    for reader in reversed(loader.readers):
        if all(path.lower().endswith(_SUFFIXES) for path in paths) and reader.verify_suffix(paths):
            if not _is_known_reader(reader):
                break
            return iter(paths)
        if not loader.auto_select:
            break
    raise Unknown
