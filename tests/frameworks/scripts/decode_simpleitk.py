"""SimpleITK gives the same with and without boost."""

import gzip
import sys
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from hypothesis import given, settings
from hypothesis import strategies as st

sys.path.insert(0, str(Path(__file__).parents[2]))
from boost.differential import Boost, Raised, damaged, seen_of_array

boost = Boost(["SimpleITK"], [(sitk.ImageFileReader, "Execute")])
sitk.ProcessObject.SetGlobalWarningDisplay(False)
repeatable = settings(max_examples=60, derandomize=True, deadline=None, database=None)


def written(suffix, shape=(4, 5, 6), dtype="i2", vector=False, angle=0.0, seed=0, **metadata):
    values = np.random.default_rng(seed).integers(0, 99, (*shape, 3) if vector else shape)
    image = sitk.GetImageFromArray(values.astype(dtype), isVector=vector)
    direction = np.eye(len(shape))
    direction[:2, :2] = [[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]
    image.SetDirection(direction.ravel().tolist())
    image.SetSpacing([0.7, 1.1, 3.0][: len(shape)])
    image.SetOrigin([-1.5, 1 / 3, 9.0][: len(shape)])
    for key, value in metadata.items():
        image.SetMetaData(key, value)
    sitk.WriteImage(image, path := str(boost.write(b"", suffix)), useCompression=True)
    return path


def facts(each):
    place = each.GetSize(), each.GetOrigin(), each.GetSpacing(), each.GetDirection()
    return (
        repr(place),
        each.GetPixelID(),
        [(k, each.GetMetaData(k)) for k in each.GetMetaDataKeys()],
    )


def seen(image):
    # The writers show the metadata that Python cannot read.
    copies = [boost.files / f"copy{suffix}" for suffix in (".nii", ".mha", ".nrrd")]
    for copy in copies:
        sitk.WriteImage(image, str(copy))
    found = type(image), facts(image), seen_of_array(sitk.GetArrayFromImage(image))
    image[(0,) * image.GetDimension()] = image[tuple(side - 1 for side in image.GetSize())]
    image.SetMetaData("spoilt", "yes")
    return found, [copy.read_bytes() for copy in copies]


def through_a_reader(path, prepare=lambda reader: None):
    reader = sitk.ImageFileReader()
    reader.SetFileName(path)
    prepare(reader)
    return seen(reader.Execute()), facts(reader)


@repeatable
@given(
    suffix=st.sampled_from([".nii.gz", ".mha", ".nrrd"]),
    shape=st.lists(st.integers(2, 9), min_size=2, max_size=3),
    dtype=st.sampled_from(["u1", "i2", "u4", "i8", "f4", "f8"]),
    vector=st.booleans(),
    angle=st.sampled_from([0.0, 0.3, 3.0]),
    by_status=st.booleans(),
)
def any_volume(suffix, shape, dtype, vector, angle, by_status):
    path = written(suffix, shape, dtype, vector, angle, descrip="an ångström")
    other = sitk.sitkVectorFloat32 if vector else sitk.sitkFloat32
    for read in (
        lambda: seen(sitk.ReadImage(path)),
        lambda: seen(sitk.ReadImage(Path(path), other)),
        lambda: through_a_reader(path),
    ):
        result, hit = boost.compare(read, by_status=by_status)
        assert hit and not isinstance(result, Raised)


def what_passes_through():
    path = written(".nii.gz")
    boost.assert_hit(lambda: through_a_reader(path))
    for prepare in (
        lambda reader: reader.SetExtractSize([2, 2, 2]),
        lambda reader: reader.AddCommand(sitk.sitkProgressEvent, lambda: None),
        lambda reader: reader.SetImageIO("PNGImageIO"),
    ):
        boost.assert_passes_through(lambda p=prepare: through_a_reader(path, p))
    cut = str(boost.write(damaged(Path(written(".nrrd")).read_bytes(), 0.9, 0), ".nrrd"))
    for wrong in (cut, f"{path}.missing.nii.gz", f"{path}.missing.mha"):
        assert isinstance(boost.assert_passes_through(lambda w=wrong: sitk.ReadImage(w)), Raised)

    # The voxels are in another file, which could change alone.
    Path(path[:-3]).write_bytes(gzip.decompress(Path(written(".nii.gz", seed=1)).read_bytes()))
    detached = [
        str(Path(written(made)).rename(boost.files / f"detached{named}"))
        for made, named in ((".mhd", ".mha"), (".nhdr", ".nrrd"))
    ]
    # A measurement frame is not text, and a writer needs it.
    frame = b"\nmeasurement frame: (0,1,0) (1,0,0) (0,0,1)\nencoding"
    diffusion = Path(written(".nrrd")).read_bytes().replace(b"\nencoding", frame)
    with_frame = str(boost.write(diffusion, ".nrrd"))
    boost.assert_hit(lambda: seen(sitk.ReadImage(with_frame)))
    for each in (path, *detached):
        result = boost.assert_passes_through(lambda e=each: seen(sitk.ReadImage(e)))
        assert not isinstance(result, Raised), result


if __name__ == "__main__":
    any_volume()
    what_passes_through()
