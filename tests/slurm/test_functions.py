"""Python functions on the real Slurm. They are nested, so that they are pickled whole."""

import os
import sys
import time
import venv

import pytest
import submitit
from submitit.core.utils import FailedJobError
from support import lab_node

import hpcfit
from hpcfit import InputError, Job, Node


def plan(**job):
    return hpcfit.plan(Node.load(lab_node()), Job(**job))


@pytest.mark.torch
@pytest.mark.parametrize("launcher", ["torchrun", "srun"])
def test_a_function_runs_on_every_rank(slurm, launcher):
    def train(base, *, scale):
        import threadpoolctl
        import torch
        import torch.distributed as dist

        dist.init_process_group("gloo")
        total = torch.tensor(base + scale * dist.get_rank())
        dist.all_reduce(total)
        dist.barrier()
        pools = {pool["num_threads"] for pool in threadpoolctl.threadpool_info()}
        return dist.get_rank(), total.item(), pools

    fit = plan(nodes=2, gpus_per_node=2, launcher=launcher, env={"NODE_RANK": 0})
    assert hpcfit.submit(fit, train, 1, scale=10).results() == [(n, 64, {1}) for n in range(4)]


def test_the_caller_gets_the_traceback_of_the_rank_that_raised(slurm):
    def train():
        if os.environ["RANK"] == "3":
            raise OSError("DistNetworkError: the port is in use")  # No other rank has caused it.
        time.sleep(600)

    job = hpcfit.submit(plan(nodes=2, gpus_per_node=2, launcher="srun"), train)
    with pytest.raises(FailedJobError, match=r"(?s); rank 3 raised.*in train.*the port is in use"):
        job.results()


def test_packed_runs_of_a_function_in_an_environment_with_nothing_installed(slurm):
    def run():
        return 6 // int(os.environ["HPCFIT_INDEX"]), sys.prefix

    venv.create("bare")
    job = hpcfit.submit(plan(runs=3, python="bare/bin/python"), run)
    assert "run 0 raised" in str(job.exception())
    assert job.task(2).result() == (3, os.path.abspath("bare"))


def test_a_stock_executor_gets_the_same_fit(slurm):
    def look(label):
        names = ("OPENBLAS_NUM_THREADS", "SLURM_CPUS_PER_TASK", "SLURM_GPUS_ON_NODE", "FROM_SETUP")
        return label, hpcfit.loader_kwargs()["num_workers"], *map(os.environ.get, names)

    executor = submitit.SlurmExecutor("logs")
    fit = plan(gpus_per_node=2, workers=4, time="90s", setup="export FROM_SETUP=yes")
    executor.update_parameters(**hpcfit.submitit_parameters(fit))
    jobs = executor.map_array(look, "ab")
    assert [slurm.wait(job.job_id) for job in jobs] == ["COMPLETED"] * 2
    assert [job.results() for job in jobs] == [[(x, 4, "3", "12", "2", "yes")] * 2 for x in "ab"]
    assert "hpcfit: rank 1: host" in jobs[0].stderr()


def test_a_stock_executor_is_not_promised_what_it_cannot_do():
    with pytest.raises(InputError, match=r"hpcfit\.submit"):
        hpcfit.submitit_parameters(plan(runs=3))


def test_a_call_that_dies_without_a_word_has_its_exit_status_named(slurm):
    [job] = hpcfit.map_array(plan(gpus_per_node=1), os._exit, [3])
    assert "run 0 had exit status 3" in str(job.exception())
