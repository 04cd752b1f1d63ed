"""What `preprocess` does for every library: keys, results, and distrust of a changed library.

tests/frameworks compares MONAI, TorchIO and torchvision themselves.
"""

import base64
import hashlib
import importlib
import math
import sys
from pathlib import Path

import numpy as np
import pytest
from boost.differential import installed_hook
from support import write

from hpcfit.runtime.boost import decode
from hpcfit.runtime.boost.decode import reading
from hpcfit.runtime.boost.preprocess.arguments import Arguments
from hpcfit.runtime.boost.preprocess.keeping import Input, Preprocessor
from hpcfit.runtime.boost.preprocess.libraries import Library

pytestmark = pytest.mark.torch

SOURCE = """
__version__ = "1.0"

def helper(): ...

class Step:
    def __init__(self, argument=None):
        self.argument = argument
"""


@pytest.fixture
def torch():
    return importlib.import_module("torch")


@pytest.fixture
def lib(torch, monkeypatch):
    """A library as pip installs it."""
    content = write("site/lib/__init__.py", SOURCE).read_bytes()
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
    write("site/lib-1.0.dist-info/RECORD", f"lib/__init__.py,sha256={digest},{len(content)}\n")
    monkeypatch.syspath_prepend(Path("site").resolve())
    yield importlib.import_module("lib")
    del sys.modules["lib"]


def library_of(lib):
    return Library(lib, ("lib",), [lib.Step], vars)


@pytest.fixture
def caller(lib, node_folder, monkeypatch):
    monkeypatch.setenv("_HPCFIT_NODE_DIR", node_folder)
    monkeypatch.setenv("_HPCFIT_CACHE_BYTES", str(1 << 26))
    monkeypatch.setattr(reading, "FETCH_NS", -math.inf)
    write("scan", "voxels")

    def make():
        hook = installed_hook("lib.preprocess", node_folder)
        preprocessor = Preprocessor(hook, lib, library_of(lib))

        def call(step, compute):
            """Return the result, and whether it came from the store."""
            if not (prefix := preprocessor.find([step], lambda *_: Input(None, ["scan"]))):
                return compute(), False
            before = getattr(decode.statistics(node_folder), "hits", 0)
            return preprocessor.result(prefix, compute), decode.statistics(
                node_folder
            ).hits > before

        return call

    return make


def test_values_that_are_equal_but_behave_differently_have_their_own_keys(lib, torch):
    shared, square = [1], np.arange(4).reshape(2, 2)
    values = [
        *(1, 1.0, True, "1", b"1", np.int32(1), np.float32(1), 0.0, -0.0, (1,), [1], {1: 1}),
        *([shared, shared], [[1], [1]], {"a": 1, "b": 2}, {"b": 2, "a": 1}, np.float32, float),
        *(square, square.T, np.asfortranarray(square), square.ravel(), torch.tensor(square)),
    ]
    texts = {Arguments(library_of(lib)).of(lib.Step(value)) for value in values}
    assert len(texts) == len(values)


def test_the_fixed_steps_end_at_what_is_not_known(lib, torch):
    own = type("Own", (lib.Step,), {})
    unknown = len, object(), own(), np.zeros(1 << 20), torch.ones(1, requires_grad=True), {1}
    for step in (own(), print, *map(lib.Step, unknown)):
        arguments = Arguments(library_of(lib))
        assert len(arguments.of_leading([first := lib.Step(), step, lib.Step()])) == 1
        assert arguments.objects == [first]


def test_a_result_comes_back_as_it_was(caller, lib, torch):
    from boost.pipelines import seen

    def compute(step):
        volume, meta = torch.arange(600.0).reshape(10, 6, 10), {"id": id(step)}
        arrays = np.arange(12, dtype=">i2").reshape(3, 4).T, np.arange(9)[::-2], np.array(b"ab")
        odd = np.broadcast_to(np.float32(1), (2, 3)), np.zeros((0, 2)), torch.zeros(0), np.int8(3)
        return [volume, volume[2:, ::2].permute(2, 0, 1), meta, meta, arrays, odd, step.argument]

    call = caller()
    for is_hit in (False, True, True):
        step = lib.Step([1, 2])
        result, hit = call(step, lambda step=step: compute(step))
        assert hit == is_hit and result[-1] is step.argument and result[2]["id"] == id(step)
        assert seen(result) == seen(compute(step))


def test_what_could_not_be_replayed_is_not_kept(caller, lib, torch):
    call, step, memory = caller(), lib.Step(np.ones(3)), np.ones(8)
    for compute in (
        lambda: [memory, torch.from_numpy(memory)],
        lambda: step.argument[1:],
        lambda: object(),
        lambda: lambda: None,
        lambda: np.array([None]),
        lambda: torch.ones(1, requires_grad=True),
        lambda: torch.rand(1),
        lambda: np.random.rand(),
        lambda: np.add(step.argument, 1, out=step.argument).sum(),
    ):
        for _ in range(2):
            step.argument[:] = 1
            assert not call(step, compute)[1]
    assert [call(step, int)[1] for _ in range(2)] == [False, True]


@pytest.mark.parametrize("name", ["helper", "Step.__init__", "Step.__call__"])
def test_a_patched_library_is_left_alone(caller, lib, monkeypatch, name):
    call, step = caller(), lib.Step()
    assert [call(step, int)[1] for _ in range(2)] == [False, True]
    monkeypatch.setattr(f"lib.{name}", lambda *_: None, raising=False)
    assert not call(step, int)[1]


def test_an_edited_library_is_left_alone_with_one_line(caller, lib, capfd):
    Path(lib.__file__).write_text(SOURCE.replace("...", "return 1"))
    call = caller()
    assert [call(lib.Step(), int)[1] for _ in range(3)] == [False] * 3
    [line] = capfd.readouterr().err.splitlines()
    assert "lib.preprocess is off" in line and "__init__.py is not as pip installed it" in line
