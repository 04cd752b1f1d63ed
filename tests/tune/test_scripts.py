"""`hpcfit tune` on real scripts."""

import json
import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import psutil
import pytest
from support import EXAMPLES, eventually, hpcfit, write

from hpcfit import Job

HEAD = """\
import os, sys, time, torch
from torch.utils.data import DataLoader, IterableDataset
torch.multiprocessing.set_start_method("fork", force=True)
class Items:
    def __init__(self, size=100_000, seconds=0.0):
        self.size, self.seconds = size, seconds
    def __len__(self):
        return self.size
    def __getitem__(self, index):
        time.sleep(self.seconds)
        return torch.ones(256)

def step(seconds=0.02):
    torch.ones(1, requires_grad=True).sum().backward()
    time.sleep(seconds)

"""


def script(body):
    return write("train.py", HEAD + textwrap.dedent(body))


def left_behind():
    """Processes of this test's jobs."""
    here, found = os.getcwd(), []
    for process in psutil.process_iter(["environ"]):
        if (process.info["environ"] or {}).get("HPCFIT_JOB_DIR", "").startswith(f"{here}/"):
            found.append(process)
    return found


def tune(*arguments, budget=15, command=("train.py",), expect=0):
    done = hpcfit("tune", "--json", "--budget", budget, *arguments, "--", *command, expect=expect)
    assert not left_behind()
    if expect:
        assert done.stdout == ""
        return done.stderr
    result = json.loads(done.stdout)
    return result | {"codes": {note["code"] for note in result["notes"]}, "log": done.stderr}


@pytest.mark.torch
def test_slow_storage_among_everything_else_that_a_script_does():
    script("""
        import atexit, signal

        class Logged(Items):
            def __getitem__(self, index):
                with open(os.environ["HPCFIT_JOB_DIR"] + "/read", "a") as file:
                    file.write(f"{torch.initial_seed()} {index}\\n")
                return super().__getitem__(index)

        def save(*_):
            print("It has saved.", flush=True)

        print("the script's own output")
        atexit.register(save)
        signal.signal(signal.SIGTERM, save)
        for batch in DataLoader(Items(50), 5):  # Statistics
            batch.mean()
        train = DataLoader(Logged(seconds=0.1), 2, shuffle=True, num_workers=2)
        with torch.no_grad():
            for batch in DataLoader(Items(60), 3, num_workers=1, persistent_workers=True):
                time.sleep(0.001)
        next(iter(train))
        open(os.environ["HPCFIT_JOB_DIR"] + "/read", "w")
        try:
            for batch in train:
                step(0.04)
        except BaseException:
            save()
    """)
    write("job.yaml", "# mine\ncores_per_process: 1\ntraining: {epochs: 2}\n")
    result = tune("job.yaml", "-o", "job.yaml", "--name", "slow")
    assert result["workers"] > result["cores"] == 1
    assert result["threads_per_worker"] == 1
    assert result["measured"]["batch_wall_time"] > 2 * result["measured"]["batch_cpu_time"]
    assert "It has saved" not in result["log"]
    lines = map(str.split, next(Path("hpcfit-jobs").rglob("read")).read_text().splitlines())
    # Only the comparison with boost reads samples again, and its workers have these seeds.
    import torch

    generators = (torch.Generator().manual_seed(seed) for seed in (0, 1))
    seeds = [torch.empty((), dtype=torch.int64).random_(generator=g).item() for g in generators]
    read = [index for seed, index in lines if int(seed) not in seeds]
    assert len(read) == len(set(read)) > 20
    before, _, after = result["log"].partition("the script's own output")
    assert "your files stay as they are" in before
    assert "warning" not in after.lower()

    job = Job.load("job.yaml")
    assert Path("job.yaml").read_text().startswith("# mine\n")
    assert (job.name, job.command, job.workers) == ("slow", ("train.py",), result["workers"])
    assert job.override_workers
    assert (job.training.samples, job.training.batch_size, job.training.epochs) == (100_000, 2, 2)
    assert job.measured.batch_memory == 2048
    fit = json.loads(hpcfit("plan", "tamia", "job.yaml", "--json").stdout)
    assert fit["training"]["steps_per_epoch"] == 12_500
    assert [path.name for path in Path("hpcfit-jobs").iterdir()] == ["tune"]


BURN = """
        def burn(seconds):
            end = time.process_time() + seconds
            while time.process_time() < end:
                pass
"""


@pytest.mark.torch
def test_what_a_worker_sets_up_once_is_not_a_cost_of_every_batch():
    script(f"""{BURN}
        class Frames(Items):
            opened_in = None
            def __getitem__(self, index):
                burn(0.01 if self.opened_in == os.getpid() else 0.4)
                self.opened_in = os.getpid()
                return index

        for batch in DataLoader(Frames(), 2, num_workers=1):
            step()
    """)
    assert 0.02 <= tune(budget=5)["measured"]["batch_cpu_time"] < 0.1


@pytest.mark.torch
@pytest.mark.parametrize("refill", ["next(self.live)", "torch.cat(list(inner(4)))"])
def test_a_loader_inside_the_dataset_works_and_does_not_wait_for_storage(refill):
    script(f"""{BURN}
        class Volumes(Items):
            def __getitem__(self, index):
                burn(0.04)
                return torch.ones(8)

        def inner(size):
            return iter(DataLoader(Volumes(size), None, num_workers=2))

        class Patches(Items):
            live, left = None, []
            def __getitem__(self, index):
                if "live" in {refill!r}:
                    self.live = self.live or inner(10_000)
                self.left = self.left or list({refill})
                return self.left.pop()

        for batch in DataLoader(Patches(), 4):
            step(0.005)
    """)
    result = tune("-o", "job.yaml", budget=30)
    # Two batches share a volume. The rest is the trainer's own work, such as starting workers.
    assert 0.02 <= result["measured"]["batch_cpu_time"] < 0.04
    assert (result["workers"], result["inner_workers"]) == (0, 2)
    assert "nested-loader" in result["codes"]
    assert not {"preload-helps", "trial-failed", "several-loaders"} & result["codes"]
    assert "Error" not in result["log"]
    assert Job.load("job.yaml").workers is None
    assert result["boost"]["comparison"] == "equal" and not result["measured"]["cacheable"]


@pytest.mark.torch
def test_two_ranks_of_the_example_stop_before_their_first_epoch():
    command = (EXAMPLES / "train.py", "--num-workers", "{workers}", "--samples", 1000)
    result = tune("--processes-per-node", 2, command=command, budget=10)
    assert (result["training"]["samples"], result["training"]["batch_size"]) == (1000, 32)
    assert not result["override_workers"]
    assert not {"no-backward", "workers-do-not-arrive"} & result["codes"]
    assert "epoch 0" not in result["log"]
    assert "Traceback" not in result["log"]


@pytest.mark.torch
def test_ranks_that_the_script_starts_itself_never_see_the_end():
    script("""
        def rank(number):
            torch.distributed.init_process_group("gloo", rank=number, world_size=2)
            model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(256, 1))
            try:
                for batch in DataLoader(Items(400), 4):
                    model(batch).sum().backward()
            finally:
                print("It has saved.", flush=True)

        torch.multiprocessing.start_processes(rank, nprocs=2, start_method="fork")
        print("It has saved.", flush=True)
    """)
    result = tune("--launcher", "none", "--processes-per-node", 2)
    assert result["training"]["samples"] == 800
    assert "It has saved" not in result["log"]


@pytest.mark.torch
def test_lightning_with_an_epoch_of_five_batches_writes_no_checkpoint():
    script("""
        import lightning

        class Model(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.layer = torch.nn.Linear(256, 1)
            def training_step(self, batch):
                time.sleep(0.03)
                return self.layer(batch).sum()
            def validation_step(self, batch):
                pass
            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters(), 0.1)

        trainer = lightning.Trainer(max_epochs=2, num_sanity_val_steps=10)
        trainer.fit(Model(), DataLoader(Items(20), 4), DataLoader(Items(90), 9))
    """)
    result = tune(budget=30)
    assert (result["training"]["samples"], result["training"]["batch_size"]) == (20, 4)
    assert result["workers"] <= 5
    assert not list(Path().rglob("*.ckpt"))


@pytest.mark.torch
def test_a_wrapper_does_not_go_on_and_a_dataset_may_refuse_workers():
    script("""
        class OnlyHere(Items):
            def __getitem__(self, index):
                assert torch.utils.data.get_worker_info() is None, "not in a worker"
                return super().__getitem__(index)

        for batch in DataLoader(OnlyHere(), batch_size=None):
            time.sleep(0.01)
    """)
    result = tune(command=("bash", "-c", "python train.py; echo uploaded"))
    assert result["workers"] == 0
    assert {"trial-failed", "no-backward"} <= result["codes"]
    assert "uploaded" not in result["log"]


@pytest.mark.torch
def test_a_step_too_long_for_trials_is_synchronised_and_gets_an_estimate():
    """The GPU is a queue of work that only synchronize() waits for."""
    script("""
        queued = []
        torch.cuda.is_initialized = lambda: True
        torch.cuda.synchronize = lambda: queued and time.sleep(queued.pop())
        for batch in DataLoader(Items(), 2, num_workers=1):
            print("a step")
            queued.append(1.2)
    """)
    done = hpcfit("tune", "--budget", "5s", "-o", "job.json", "--", "train.py")
    assert "No trial fitted" in done.stdout
    assert done.stderr.count("a step\n") <= 3
    assert json.loads(Path("job.json").read_text())["measured"]["compute_time"] >= 1.2


@pytest.mark.torch
def test_an_iterable_dataset_is_left_alone():
    script("""
        class Stream(IterableDataset):
            def __iter__(self):
                while True:
                    yield 1

        for batch in DataLoader(Stream(), num_workers=1):
            step()
    """)
    assert "Stream is an IterableDataset" in tune(expect=2)


@pytest.mark.torch
def test_a_hang_is_located_and_ended():
    path = script("""
        for batch in DataLoader(Items(seconds=1000), num_workers=2):
            step()
    """)
    message = tune(budget=2, expect=1)
    assert f"was stopped at {path}:{HEAD.count(chr(10)) + 2}" in message
    assert "got no batch" in message


@pytest.mark.parametrize(
    ("source", "status", "message"),
    [("print(1)", 2, "without making a torch DataLoader"), ("1 / 0", 1, "failed with exit status")],
)
@pytest.mark.torch
def test_a_script_that_ends_by_itself(source, status, message):
    write("train.py", f"import subprocess; subprocess.Popen(['sleep', '1000'])\n{source}")
    assert message in tune("-o", "job.yaml", expect=status)
    assert not Path("job.yaml").exists()


@pytest.mark.torch
def test_an_interrupt_leaves_nothing():
    write("train.py", "import time; open('started', 'w'); time.sleep(1000)")
    with subprocess.Popen([sys.executable, "-m", "hpcfit", "tune", "--", "train.py"]) as process:
        eventually(Path("started").exists)
        process.send_signal(signal.SIGINT)
    assert process.returncode == 130
    assert not left_behind()


@pytest.mark.torch
def test_a_packed_run_in_a_slurm_job_with_staged_data(slurm):
    script("""
        import hpcfit
        assert sys.argv[1:3] == ["0.1", "0"] and os.listdir(sys.argv[3]) == ["a"], sys.argv
        assert sys.argv[3].startswith("/dev/shm") and os.environ["WORLD_SIZE"] == "1"
        for batch in DataLoader(Items(), 4, **hpcfit.loader_kwargs()):
            step()
    """)
    write("data/a", "")
    write("node.yaml", "cores: 48\nmemory: 8G\ngpus: 4\n")
    write("job.yaml", "runs: [{lr: 0.1}, {lr: 0.2}]\ndata: {path: data, size: 1M}\n")
    command = ("train.py", "{lr}", "{index}", "{data}")
    done = hpcfit(
        "tune", "job.yaml", "--submit", "node.yaml", "--budget", 10, "--json", "--", *command
    )
    result = json.loads(done.stdout)
    assert result["training"]["batch_size"] == 4
    assert not result["override_workers"]
    (folder,) = Path("hpcfit-jobs/tune").glob("[0-9]*")
    assert slurm.state(folder.name) == "COMPLETED"
    assert "a step takes" in done.stderr


@pytest.mark.torch
def test_no_file_that_was_there_is_replaced_or_deleted():
    names = "best.pt last.pt log.txt config.json old/a linked moved cut".split()
    for name in names:
        write(f"out/{name}", name)
    script("""
        import json, pathlib, shutil
        os.chdir("out")
        torch.save(1, "best.pt")
        torch.save(1, "new.pt"), os.replace("new.pt", "last.pt")
        open("log.txt", "a").write("more")
        pathlib.Path("config.json").write_text("[1]")
        assert json.load(open("config.json")) == [1]
        shutil.rmtree("old"), os.makedirs("old")
        os.remove("linked"), os.link("best.pt", "linked")
        os.rename("moved", "elsewhere"), os.truncate("cut", 0)
        open("scratch", "w").close(), os.remove("scratch")
        open(sys.argv[1] + "/result", "w").close()
        for _ in DataLoader(Items()):
            step()
    """)
    tune(budget=3, command=("train.py", "{run_dir}"))
    assert [Path("out", name).read_text() for name in names] == names
    assert not Path("out/scratch").exists()
    assert not list(Path("hpcfit-jobs").rglob("result"))


@pytest.mark.torch
def test_a_sharded_iterable_is_tuned_when_the_user_says_so():
    script("""
        class Stream(IterableDataset):
            def __iter__(self):
                return (Items(seconds=0.06)[index] for index in range(10**6))
        for _ in DataLoader(Stream()):
            step()
    """)
    result = json.loads(
        hpcfit("tune", "--budget", "15s", "--workers-are-safe", "--json", "--", "train.py").stdout
    )
    assert result["workers"] >= 2 and result["override_workers"]
