"""Pinning on machines that are written out as the kernel would show them."""

import pytest
from support import write

import hpcfit
from hpcfit import Job, Node
from hpcfit.core.cpulist import format_cpus, parse_cpus
from hpcfit.render.job_plan import job_plan
from hpcfit.runtime.packing.runs import only_this_gpu
from hpcfit.runtime.placement.locality import bind_processes

HALVES = ["0-23", "24-47"]
DESCRIBED = {"numa": {0: "0-23", 1: "24-47"}, "gpu_numa": [1, 1, 0, 0]}


@pytest.fixture
def binding(tmp_path):
    def on_machine(domains, gpu_domains=(), *, smt=0, mask=None, env=None, node=None, **job):
        everything = []
        for domain, cpus in enumerate(map(parse_cpus, domains)):
            threads = [(cpu, cpu + smt) if smt else (cpu,) for cpu in cpus]
            ids = [cpu for core in threads for cpu in core]
            everything += ids
            write(f"sys/devices/system/node/node{domain}/cpulist", format_cpus(ids))
            for core in threads:
                for cpu in core:
                    folder = f"sys/devices/system/cpu/cpu{cpu}/topology"
                    write(f"{folder}/thread_siblings_list", format_cpus(core))
                    write(f"{folder}/physical_package_id", str(domain * 2 // len(domains)))
        if gpu_domains is not None:
            write("dev/nvidiactl", "")
        for index, domain in enumerate(gpu_domains or ()):
            bus = f"0000:{index + 1:02x}:00.0"
            information = f"Model: H100\nGPU UUID: GPU-{index}abc\nDevice Minor: {index}\n"
            write(f"proc/driver/nvidia/gpus/{bus}/information", information)
            write(f"sys/bus/pci/devices/{bus}/numa_node", str(domain))
            if domain is not None:  # None: a device cgroup hides it.
                write(f"dev/nvidia{index}", "")
        described = Node(**{"cores": 48, "memory": "500G", "gpus": 4, **(node or {})})
        plan = job_plan(hpcfit.plan(described, Job(**job)))
        cpus = parse_cpus(mask) if mask else everything
        bindings, shortfalls = bind_processes(plan, cpus, env or {}, str(tmp_path))
        return [format_cpus(binding.cpus) for binding in bindings], shortfalls

    return on_machine


def test_the_hardware_wins_over_the_node_file(binding):
    assert binding(HALVES, [0, 1, 0, 1], node=DESCRIBED) == (
        ["0-11", "24-35", "12-23", "36-47"],
        [],
    )


@pytest.mark.parametrize("devices", ["3,2,1,0", "GPU-3,GPU-2a,GPU-1abc,GPU-0"])
def test_reordered_gpus(binding, devices):
    cpus, _ = binding(HALVES, [0, 0, 1, 1], env={"CUDA_VISIBLE_DEVICES": devices})
    assert cpus == ["24-35", "36-47", "0-11", "12-23"]


def test_siblings_stay_together_and_a_domain_is_topped_up_from_its_own_socket(binding):
    cpus, _ = binding(["0-3", "4-7", "8-11", "12-15"], [1, 1, 2, 2], smt=16, node={"cores": 16})
    assert cpus[:2] == ["0-1,4-5,16-17,20-21", "2-3,6-7,18-19,22-23"]
    assert cpus[2:] == ["8-9,12-13,24-25,28-29", "10-11,14-15,26-27,30-31"]


def test_part_of_a_node_behind_a_device_cgroup(binding):
    env = {"CUDA_VISIBLE_DEVICES": "1,0"}
    cpus, _ = binding(HALVES, [None, 0, 1, None], mask="12-35", env=env, gpus_per_node=2)
    assert cpus == ["24-35", "12-23"]


def test_the_node_file_tells_where_the_hardware_does_not(binding):
    assert binding(HALVES, [-1] * 4, node=DESCRIBED)[0] == ["24-35", "36-47", "0-11", "12-23"]


def test_the_node_file_tells_where_the_kernel_shows_one_domain(binding):
    assert binding(["0-47"], node=DESCRIBED)[0] == ["24-35", "36-47", "0-11", "12-23"]


def test_the_node_file_is_read_by_physical_gpu_number(binding):
    env = {"CUDA_VISIBLE_DEVICES": "0,1", "SLURM_STEP_GPUS": "1,2"}
    cpus, _ = binding(HALVES, mask="12-35", env=env, node=DESCRIBED, gpus_per_node=2)
    assert cpus == ["24-35", "12-23"]


def test_without_any_locality_interleaved_ids_still_stay_on_one_socket(binding):
    cpus, _ = binding(["0-6:2", "1-7:2"], node={"cores": 8})
    assert cpus == ["0,2", "4,6", "1,3", "5,7"]


def test_shortfalls_are_named_and_nobody_is_left_without_a_cpu(binding):
    cpus, shortfalls = binding(HALVES, mask="0-1", env={"CUDA_VISIBLE_DEVICES": "0"})
    assert cpus == ["0", "0", "1", "1"]
    assert "48 cores on this node, and the job got 2" in shortfalls[0]
    assert "4 GPUs on this node, and the job sees 1" in shortfalls[1]


def test_a_node_without_any_gpu_is_noticed(binding):
    assert "the job sees 0" in binding(HALVES, None)[1][0]


ROCR, HIP, CUDA = (f"{name}_VISIBLE_DEVICES" for name in ("ROCR", "HIP", "CUDA"))


@pytest.mark.parametrize(
    ("vendor", "env", "expected"),
    [
        ("nvidia", {CUDA: "2,3"}, {CUDA: "3"}),
        ("amd", {}, {ROCR: "3"}),
        ("amd", {ROCR: "2,3"}, {ROCR: "3"}),
        ("amd", {ROCR: "2,3", CUDA: "2,3"}, {ROCR: "3", CUDA: "0"}),
        ("amd", {ROCR: "4,5,6,7", HIP: "2,3"}, {HIP: "3"}),
    ],
)
def test_a_packed_run_gets_one_gpu(vendor, env, expected):
    assert only_this_gpu(vendor, "3", env) == expected
