"""An error that a signal handler raises belongs to the training, wherever the signal arrives."""

import functools
import signal
import sys
import traceback
from types import SimpleNamespace

import pytest
from boost.differential import installed_hook

import hpcfit
from hpcfit.core.errors import raise_if_from_signal_handler
from hpcfit.runtime.boost.decode.reading import HookedReader
from hpcfit.runtime.hooks import comparing, counts
from hpcfit.runtime.loaders.events import Dispatcher, Listener, guarded

SIGNAL = signal.SIGUSR2


def time_out(number=None, frame=None):
    raise TimeoutError("the sample took too long")


def forgetful(number, frame):
    del number, frame
    time_out()


def once(*arguments):
    signal.signal(SIGNAL, signal.SIG_IGN)
    time_out()


class Alarm:
    def __call__(self, number, frame):
        time_out()

    def ring(self, reason, number, frame):
        time_out()


@pytest.fixture(autouse=True)
def as_in_a_job(monkeypatch):
    monkeypatch.setenv("HPCFIT_STRICT", "0")
    before = signal.signal(SIGNAL, time_out)
    yield
    signal.signal(SIGNAL, before)


class Interruption:
    """Sends the signal at its next call, each time that it has been armed."""

    armed = False

    @classmethod
    def point(cls):
        if cls.armed:
            cls.armed = False
            signal.raise_signal(SIGNAL)

    @classmethod
    def reaches_the_caller(cls, function, *arguments, **options):
        cls.armed = True
        with pytest.raises(TimeoutError):
            function(*arguments, **options)


def swallow(function):
    try:
        function()
    except Exception as error:
        raise_if_from_signal_handler(error)
        return error


@pytest.mark.parametrize(
    "handler", [time_out, forgetful, once, Alarm(), functools.partial(Alarm().ring, "late")]
)
def test_every_kind_of_handler_is_recognised(handler):
    signal.signal(SIGNAL, handler)
    Interruption.reaches_the_caller(swallow, Interruption.point)


def test_other_errors_are_not_taken_for_a_handlers():
    def failures():
        with_a_frame = lambda: traceback.extract_stack(sys._getframe(), "no limit")  # noqa: E731
        return [type(swallow(each)) for each in (lambda: 1 / 0, with_a_frame)]

    found = [failures()]
    try:
        signal.raise_signal(SIGNAL)
    except TimeoutError:
        found.append(failures())
    signal.signal(SIGNAL, lambda *_: found.append(failures()))
    signal.raise_signal(SIGNAL)
    assert found == [[ZeroDivisionError, TypeError]] * 3


def test_a_listener_is_not_dropped(capfd):
    class Counting(Listener):
        purpose, seen = "counting", 0

        def loader_made(self, loader):
            Interruption.point()
            self.seen += 1

    events, listener = Dispatcher(), Counting()
    events.add(listener)
    emit = guarded("a loader")(events.emit)
    Interruption.reaches_the_caller(emit, Listener.loader_made, None)
    emit(Listener.loader_made, None)
    assert listener.seen == 1 and not capfd.readouterr().err


def test_a_kernel_stays_on(tmp_path, capfd):
    def prepare(number):
        prepared.append(number)
        return lambda: Interruption.point() or 2 * number

    library, prepared = SimpleNamespace(double=lambda number: 2 * number), []
    kernel = comparing.Kernel(prepare, lambda number: [((0,), {})], int.__eq__)
    comparing.replace_with_kernel(library, "double", kernel, installed_hook("x", str(tmp_path)))
    Interruption.reaches_the_caller(library.double, 1)
    assert library.double(2) == 4 and 2 in prepared and not capfd.readouterr().err


def test_reading_the_counts_does_not_take_it_for_a_missing_file(tmp_path, monkeypatch):
    assert counts.read_counts(str(tmp_path)) == {}
    monkeypatch.setattr(counts, "_reading_descriptor", lambda path: Interruption.point())
    Interruption.reaches_the_caller(counts.read_counts, str(tmp_path))


def test_a_reader_goes_on_looking_up(tmp_path):
    reader = HookedReader(installed_hook("x", str(tmp_path)))
    Interruption.reaches_the_caller(reader.look_up, Interruption.point)
    assert not reader.is_resting()


class Interrupted:
    def __init__(self):
        self.transform, self.offset = str, 0

    def __len__(self):
        return 4

    def __getitem__(self, index):
        Interruption.point()
        return self.transform(index + self.offset)


@pytest.mark.parametrize("before_transform", [False, True])
def test_the_cache_neither_keeps_it_nor_blames_the_dataset(before_transform):
    options = {"key": "k", "before_transform": before_transform}
    Interruption.reaches_the_caller(hpcfit.cache, Interrupted(), **options)
