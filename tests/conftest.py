import importlib.util
import os
import sys
from contextlib import ExitStack, contextmanager
from functools import cache

import pytest
from hypothesis import settings
from private_slurm import CURRENT, PLAIN, PrivateSlurm, why_unavailable

from hpcfit.launch import library
from hpcfit.render.library import MANIFEST

# The same examples in every run, and no limit on their time: machines are noisy.
settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
settings.load_profile("repeatable")


def pytest_addoption(parser):
    parser.addoption(
        "--require-all", action="store_true", help="fail the tests that would be skipped"
    )
    parser.addoption(
        "--slurm",
        metavar="SUITE",
        help="use the Slurm that `.ci/unpack-slurm SUITE` has unpacked, in every test",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    has_torch = importlib.util.find_spec("torch") is not None
    for item in items:
        if "_use" in item.fixturenames:
            item.add_marker(pytest.mark.slurm)
            if "slurm" not in item.fixturenames:
                item.add_marker(pytest.mark.current_slurm)
        if item.get_closest_marker("torch") and not has_torch:
            item.add_marker(pytest.mark.skip(reason="PyTorch is not installed"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    required = item.config.getoption("--require-all") and not item.get_closest_marker("gpu")
    if report.skipped and required:
        report.outcome = "failed"
        report.longrepr = f"skipped under --require-all: {report.longrepr[2]}"
    return report


@pytest.fixture(autouse=True)
def _isolated(tmp_path, monkeypatch):
    """Every test works in an empty folder, cut off from any cluster that the machine is part of."""
    for name in list(os.environ):
        if name.startswith(
            ("SLURM", "SBATCH_", "SRUN_", "HPCFIT_", "_HPCFIT_", "FORCE_COLOR", "KMP_")
        ):
            monkeypatch.delenv(name)
    # An empty configuration makes Slurm's commands fail at once; a missing one makes them search.
    monkeypatch.setenv("SLURM_CONF", os.devnull)
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
    monkeypatch.setenv("HPCFIT_STRICT", "1")  # A hook that fails must fail its test.
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("XDG_STATE_HOME", f"{tmp_path}.state")
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def scripts_only(monkeypatch):
    """Saves the time to copy hpcfit beside a script, for tests that only read the script."""
    install = library.install

    def all_but_the_copy(folder, files):
        if MANIFEST not in files:
            install(folder, files)

    monkeypatch.setattr(library, "install", all_but_the_copy)


def _running(suite, **options):
    if reason := why_unavailable(suite):
        pytest.skip(reason)
    return PrivateSlurm(suite, **options).running()


@pytest.fixture(scope="session")
def _lasting():
    """Gives the usual cluster of a release, which serves all the tests of this process."""
    with ExitStack() as stack:
        yield cache(lambda suite: stack.enter_context(_running(suite)))


@pytest.fixture
def _use(_isolated, monkeypatch):
    """Gives a context in which the test is on a cluster's login node."""

    @contextmanager
    def use(cluster):
        monkeypatch.setenv("SLURM_CONF", str(cluster.conf))
        if cluster.hosts:
            monkeypatch.setenv("PATH", str(cluster.programs), prepend=os.pathsep)
            monkeypatch.delenv("GLOO_SOCKET_IFNAME", raising=False)
        try:
            with cluster.login():
                yield cluster
        finally:
            cluster.reset()

    return use


@pytest.fixture
def slurm(_lasting, _use, pytestconfig):
    """The system's Slurm on one host, unless --slurm names another."""
    with _use(_lasting(pytestconfig.getoption("--slurm"))) as cluster:
        yield cluster


@pytest.fixture
def current_slurm(_lasting, _use, pytestconfig):
    """The current release, with accounting and separate hosts."""
    with _use(_lasting(pytestconfig.getoption("--slurm") or CURRENT)) as cluster:
        yield cluster


@pytest.fixture
def start_slurm(_use, pytestconfig):
    """Starts a cluster of the current release for this test alone, with PrivateSlurm's options.

    The test's commands go to the one that was started last.
    """
    with ExitStack() as stack:

        def start(**options):
            running = _running(pytestconfig.getoption("--slurm") or CURRENT, **options)
            return stack.enter_context(_use(stack.enter_context(running)))

        yield start


@pytest.fixture
def tree_slurm(start_slurm):
    """Four hosts, gpu1 to gpu4, whose order in the network's tree is not that of their names."""
    tree = ["left Nodes=gpu3,gpu4", "right Nodes=gpu1,gpu2", "top Switches=left,right"]
    return start_slurm(
        nodes={f"gpu{number}": PLAIN for number in range(1, 5)},
        settings={"TopologyPlugin": "topology/tree"},
        files={"topology.conf": "".join(f"SwitchName={switch}\n" for switch in tree)},
        accounting=False,
    )
