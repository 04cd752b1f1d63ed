"""Job folders made from figures, with timelines as the runtime writes them."""

import json
import time
from pathlib import Path

from click.testing import CliRunner

from hpcfit.cli.main import main
from hpcfit.core.units import GIB
from hpcfit.model.job import Job
from hpcfit.model.node import Node
from hpcfit.records.folder import JobFolder
from hpcfit.records.plan import PLAN
from hpcfit.records.survey import SURVEY, Survey, survey_file
from hpcfit.records.timeline import GrowingTimeline
from hpcfit.render.job_plan import job_plan
from hpcfit.solver.solve import solve

START = 1_700_000_000
NODE = {"name": "big", "cores": 48, "memory": "500G", "gpus": 4, "gpu_memory": "80G"}


def write_record(path, keys):
    Path(path).write_text(json.dumps({"format_version": 1, **keys}))


def run_status(index, state, exit_code):
    place = {"host": "n1", "gpu": None, "cpus": "0", "started": START, "seconds": 1}
    return {"index": index, "state": state, "exit_code": exit_code, **place}


def _timeline(seconds, points, rates, peaks):
    timeline = GrowingTimeline()
    for point in range(points + 1):
        age = seconds * point / points
        timeline.add({"time": START + age, **{k: v * age for k, v in rates.items()}, **peaks})
    return timeline.finished().to_json()


def loader(wait=0.0, blocked=0.0, queued=0.0, step=0.1, seconds=600, points=4, **keys):
    """`wait` is a share of the step; `blocked` and `queued` are shares of the wait."""
    rates = {"steps": 1 / step, "seconds": 1, "wait_seconds": wait}
    return {
        "dataset": "Scans",
        "iterable": False,
        "sequential": False,
        "workers": 11,
        "persistent": False,
        "no_grad_steps": 0,
        "own_wait_seconds": wait * seconds,
        "restart_seconds": 0,
        "probed_seconds": wait * seconds,
        "probed_cpu_seconds": wait * seconds * (1 - blocked - queued),
        "probed_delay_seconds": wait * seconds * queued,
        "waiting_seconds": 0,
        "timeline": _timeline(seconds, points, rates, {}),
        **keys,
    }


def phases(start=10, seconds=580, staging=0, imports=5, points=4, **parts):
    """A rank's time, with `parts` in seconds. The rest is compute, unless that is given too."""
    keys = {key: parts.pop(key, None) for key in ("last_checkpoint", "peer_wait_seconds")}
    parts.setdefault("compute", seconds - sum(parts.values()))
    timeline = _timeline(seconds, points, {k: v / seconds for k, v in parts.items()}, {})
    timeline["time"] = [each + start for each in timeline["time"]]
    began = {"python_started": START + start - imports, "staging_seconds": staging}
    return {**began, "import_seconds": imports, "timeline": timeline, "checkpoints": 4, **keys}


def group(threads, processes=11, worker=True, **pools):
    seconds = {"process_seconds": 600 * processes, "runnable_seconds": 600 * processes * threads}
    who = {"program": "python train.py", "worker": worker, "processes": processes}
    return {**who, **seconds, "pools": pools}


class MadeJob:
    """By default, one GPU of four with its 12 cores, for ten minutes."""

    def __init__(self, job_id="7", exit_code=0, site=None, **job):
        self.folder = Path("hpcfit-jobs", job_id)
        (self.folder / "records").mkdir(parents=True)
        self.node_file = Node(**NODE, site=site or {})
        self.job = Job(**{"command": "train.py -j {workers}", "gpus_per_node": 1, **job})
        PLAN.write(self.folder / "plan.json", job_plan(solve(self.node_file, self.job)))
        if exit_code is not None:
            write_record(self.folder / "status.json", {"exit_code": exit_code})

    def _write(self, name, record):
        record = {"host": "n1", "attempt": 0, "element": None, "saved": START + 600, **record}
        file = f"{name}.{abs(hash(record['host']))}.{record['attempt']}.{time.time_ns()}.json"
        write_record(self.folder / "records" / file, record)
        return self

    def rank(self, *loaders, rank=0, run=None, **keys):
        seat = {"cpus": f"{12 * (rank % 4)}-{12 * (rank % 4) + 11}", "cores": 12}
        record = {"rank": rank, "run": run, **seat, "gpu": str(rank % 4), "error": ""}
        return self._write(f"rank-{rank}", {**record, "loaders": loaders, **keys})

    def node(self, used=2, queued=0, others=0, cpus=12, on_disk=0, gpus=(), **keys):
        """Each of `gpus` is its load, its share of memory in use, and whether others use it."""
        rates = {
            "cpu_seconds": used,
            "delay_seconds": queued,
            "others_cpu_seconds": others,
            "offered_cpu_seconds": cpus,
            "offered_core_seconds": keys.pop("cores", cpus),
            "disk_wait_seconds": on_disk,
            "read_bytes": 1e8,
            "written_bytes": 1e3,
        }
        peaks = {"peak_memory_bytes": 20 * GIB, "peak_shared_bytes": GIB}
        peaks["peak_dev_shm_bytes"] = keys.pop("dev_shm", GIB)
        for index, (load, memory, *shared) in enumerate(gpus):
            rates[f"gpu{index}_busy_seconds"], rates[f"gpu{index}_sampled_seconds"] = load, 1
            rates[f"gpu{index}_shared_seconds"] = any(shared)
            peaks[f"peak_gpu{index}_bytes"] = memory * 80 * GIB
        record = {
            "cpus": f"0-{cpus - 1}",
            "ended": True,
            "oom_kills": 0,
            "crowd": [],
            "dev_shm_bytes": 250 * GIB,
            "worker_growth": None,
            "gpus": [{"device": str(each), "memory_bytes": 80 * GIB} for each in range(len(gpus))],
            "timeline": _timeline(keys.pop("seconds", 600), keys.pop("points", 4), rates, peaks),
        }
        return self._write("node", {**record, **keys})

    def survey(self):
        """Most of a batch's time went to code that boost has a hook for."""
        found = Survey("Scans", 0.8, ("nibabel.decode",))
        SURVEY.write(survey_file(JobFolder(str(self.folder)), found.dataset), found)
        return self

    def attempt(self, attempt=0, started=0, ended=600):
        times = {"attempt": attempt, "started": START + started, "ended": START + ended}
        write_record(self.folder / f"attempt.{attempt}.json", times)
        return self

    def report(self):
        """The JSON, once its job.yaml lines have proved to load and to make a plan."""
        result = report_json(self.folder)
        Path("advice.yaml").write_text(result["job_yaml"] + "name: advised\n")
        self.advised = solve(self.node_file, Job.load("advice.yaml").over(self.job))
        return result


def week_long_job(ranks, job_id="7"):
    job, week = MadeJob(job_id, nodes=ranks // 4, gpus_per_node=4), 7 * 86400
    usual, slow = (loader(wait, seconds=week, points=119) for wait in (0.01, 0.4))
    validation = loader(0.2, seconds=week / 30, points=119, sequential=True)
    parts = phases(seconds=week - 10, points=119, validation=week / 30, checkpoint=week / 50)
    for rank in range(ranks):
        place = {"host": f"n{rank // 4}", "saved": START + week}
        own = slow if rank == ranks - 3 else usual
        job.rank(own, validation, rank=rank, phases=parts, **place)
        if rank % 4 == 0:
            job.node(20, cpus=48, gpus=[(0.6, 0.8)] * 4, seconds=week, points=119, **place)
    return job


def report_text(*args):
    result = CliRunner().invoke(main, ["report", *map(str, args)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def report_json(*args):
    result = json.loads(report_text(*args, "--json"))
    return {**result, "notes": {note["code"]: note["message"] for note in result["notes"]}}
