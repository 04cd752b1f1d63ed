"""`hpcfit detect FILE...`."""

import json
import random

import pytest
import yaml
from hardware.outputs import (
    CONF,
    SINFO,
    collect_env,
    lscpu,
    numactl,
    nvidia_smi,
    scontrol,
    slurm_json,
    topo,
)
from hardware.reading import PLAIN, keys, read
from support import hpcfit, write

from hpcfit import InputError, Node
from hpcfit.hardware.parsers.hostlist import expand_hosts


def test_the_command_merges_files_and_standard_input():
    files = write("a", scontrol()), write("b", topo())
    as_json = json.loads(hpcfit("detect", *files, "-", "--json", input=lscpu()).stdout)
    done = hpcfit("detect", *files, "-", input=lscpu())
    node = Node.load(write("node.yaml", done.stdout))
    assert node == Node.load(write("node.json", json.dumps(as_json)))
    assert (node.cores, node.gpu_numa, node.avx512) == (8, (1, 0), True)
    assert node.numa == {0: (0, 1, 2, 3), 1: (4, 5, 6, 7)}
    assert node.cpu_model == "Test CPU: 4 # cores"
    assert (node.site.partition, node.site.gpu_type) == ("gpu", "a100")
    assert "left out: gpu_memory" in done.stderr


def test_what_is_not_given_is_named_and_left_out():
    done = hpcfit("detect", write("a", lscpu(flags="")))
    assert not {"memory", "avx512", "gpus"} & yaml.safe_load(done.stdout).keys()
    assert "memory (required" in done.stdout
    assert "left out: avx512, memory, gpus" in done.stderr


def test_other_text_gets_the_list_of_formats():
    done = hpcfit("detect", write("notes.txt", "cores: 8\n"), expect=2)
    for name in ("notes.txt", "scontrol show node", "slurmd -C", "slurm.conf", "lscpu", "topo -m"):
        assert name in done.stderr


@pytest.mark.parametrize(
    "output",
    [
        scontrol(),
        " ".join(scontrol().split()),
        slurm_json(),
        slurm_json(real_memory=64000.0),
        "NodeName=g1 CPUs=16 Boards=2 SocketsPerBoard=1 CoresPerSocket=4 ThreadsPerCore=2"
        " RealMemory=64000 Gres=gpu:a100:2\nFound gpu:a100:2 with Autodetect=nvml\nUpTime=1-00:00",
    ],
)
def test_every_slurm_format_gives_the_same_node(output):
    assert keys(output).items() >= {**PLAIN, "gpu_model": "a100", "name": "g1"}.items()


@pytest.mark.parametrize(
    "output",
    [scontrol(), slurm_json(), lscpu(), topo(), SINFO, numactl(), nvidia_smi(), collect_env()],
)
@pytest.mark.parametrize(
    "capture",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.encode("utf-16"),
        lambda text: f"\x1b]0;login\x07\x1b[01;32m[me@login ~]$\x1b[0m show it\n{text}\n$ ",
        lambda text: "".join(f"> {line}\n" for line in text.splitlines()),
        lambda text: text.expandtabs().replace(" ", "\xa0").replace("\x1b", ""),
    ],
)
def test_how_it_was_captured_does_not_matter(output, capture):
    assert keys(capture(output)) == keys(output)


def test_one_file_may_hold_several_outputs():
    parts = slurm_json(), lscpu(), topo()
    assert keys("\n".join(parts)) == keys(*parts)


@pytest.mark.parametrize(
    ("gres", "number", "model"),
    [
        ("(null)", 0, None),
        ("gpu", 1, None),
        ("gpu:4(S:0,2)", 4, None),
        ("gpu:3090:2", 2, "3090"),
        ("gpu:v100:no_consume:2", 2, "v100"),
        ("gpu:a40:2(S:0),shard:a40:8(S:0),mps:200,gpumem:48G", 2, "a40"),
        ("gpu:a:2(S:0),gpu:a:2(S:1)", 4, "a"),
        ("gpu:a:2,gpu:b:1", 3, None),
    ],
)
def test_gres(gres, number, model):
    found = keys(scontrol(gres=gres))
    assert (found["gpus"], found.get("gpu_model")) == (number, model)


def test_mig_slices_count_as_slurm_counts_them_with_a_note():
    found = keys("n1 gpu:a100:1(S:0),gpu:1g.10gb:7(S:1)\nn2 (null)\n", host="n1")
    assert found["gpus"] == 8
    assert "7 MIG slices" in found["site"]["notes"][0]


def test_slurmd_without_gres_does_not_mean_no_gpus():
    line = "NodeName=a CPUs=8 Boards=1 SocketsPerBoard=2 CoresPerSocket=4 RealMemory=900"
    assert "gpus" not in keys(line)
    assert "site" not in keys(line, topo())
    assert keys(scontrol(gres="(null)"), topo())["site"]["gpu_request"] == "none"


@pytest.mark.parametrize(
    ("extra", "numa"),
    [
        ("CoreSpecCount=2 CPUSpecList=0-1,8-9", {0: "1-3", 1: "5-7"}),
        ("CPUSpecList=0,2", {0: "2-3", 1: "4-7"}),
        ("CoreSpecCount=2", {0: "0-2", 1: "4-6"}),
        ("CPUEfctv=12", {0: "0-2", 1: "4-6"}),
    ],
)
def test_reserved_cores_and_memory_are_left_out(extra, numa):
    found = keys(scontrol(extra=f"{extra} MemSpecLimit=4000"), lscpu())
    assert (found["cores"], found["memory"], found["numa"]) == (6, "60000M", numa)


def test_a_site_that_schedules_cores_counts_one_thread():
    found = keys(scontrol().replace("CPUTot=16", "CPUTot=8"), lscpu())
    assert (found["cores"], found["threads_per_core"]) == (8, 1)


def test_lscpu_corrects_a_slurm_that_takes_threads_for_cores():
    conf = "NodeName=a CPUs=16 RealMemory=900"
    assert (keys(conf)["cores"], keys(conf)["unconfirmed"]) == (16, ["cores"])
    assert keys(conf, lscpu()).items() >= {"cores": 8, "threads_per_core": 2}.items()


def test_a_login_nodes_lscpu_is_ignored():
    found = read(scontrol(), lscpu("0-31", threads=4).replace("socket:  4", "socket:  6"))
    assert not {"numa", "avx512", "cpu_model"} & found.keys.keys()
    assert "login node" in found.warnings[0]


def test_memory_that_slurm_does_not_count_is_not_requested():
    slurmd = "NodeName=a CPUs=4 RealMemory=900 UpTime=1"
    found = keys("NodeName=a CPUs=4 State=UNKNOWN", slurmd)
    assert (found["memory"], found["site"]) == ("900M", {"memory_request": "none"})
    assert keys(scontrol(memory=1))["unconfirmed"] == ["memory"]


@pytest.mark.parametrize(
    ("output", "numa", "guessed"),
    [
        (lscpu("0,2,4,6", "1,3,5,7", threads=1), {0: "0,2,4,6", 1: "1,3,5,7"}, False),
        (lscpu("0-14:2", "", "1-15:2"), {0: "0,2,4,6", 2: "1,3,5,7"}, False),
        (lscpu("0-3,8-1\n       1", "4-7,\n   12-15"), {0: "0-3", 1: "4-7"}, False),
        (lscpu("0-7", "8-15"), {0: "0,2,4,6", 1: "8,10,12,14"}, True),
        (lscpu("0-15", "16-31", threads=4, arch="ppc64le"), {0: "0,4,8,12", 1: "16,20,24,28"}, 0),
        (lscpu("0-3,8-11"), None, False),
    ],
)
def test_numa_lists_one_id_a_core(output, numa, guessed):
    found = keys(output)
    assert (found.get("numa"), "unconfirmed" in found) == (numa, guessed)


def test_instruction_set():
    assert keys(lscpu(flags="sse2 avx2"))["avx512"] is False
    assert keys(lscpu(flags="sse2 avx5\n        12f"))["avx512"] is True
    assert keys(lscpu(flags="", arch="aarch64"))["avx512"] is False


def test_lscpu_as_nested_json():
    pairs = [line.split(":", 1) for line in lscpu().splitlines()]
    first, *rest = ({"field": f"{name.strip()}:", "data": data.strip()} for name, data in pairs)
    assert keys(json.dumps({"lscpu": [{**first, "children": rest}]})) == keys(lscpu())


def test_gpu_domains():
    assert keys(topo("\t0\t\tN/A", "1\t1\t\tN/A"))["gpu_numa"] == [0, 1]
    old = topo("4-7,12-15", "0-3,8-11", columns="CPU Affinity")
    assert "gpu_numa" not in keys(old)
    assert keys(old, lscpu())["gpu_numa"] == [1, 0]
    assert "gpu_numa" not in keys(topo("0-15\t0-1\t\tN/A", "0-15\t0-1\t\tN/A"), lscpu())


def test_a_matrix_from_part_of_a_node_gives_no_map():
    found = read(scontrol(gres="gpu:4"), topo())
    assert (found.keys["gpus"], found.keys.get("gpu_numa")) == (4, None)
    assert "driver showed 2" in found.warnings[0]


def test_slurm_conf():
    gpu = keys(CONF, partition="gpu")
    assert gpu.items() >= {**PLAIN, "avx512": True}.items()
    assert gpu["site"] == {
        "partition": "gpu",
        "max_time": "2-00:00:00",
        "whole_nodes": True,
        "gpu_request": "gres",
        "gpu_type": "a100",
    }
    cpu = keys(CONF, partition="cpu")
    assert (cpu["cores"], cpu["memory"], cpu["site"]["max_time"]) == (6, "30000M", "01:30:00")
    assert keys(CONF, host="r2c1.example.org")["site"] == {"partition": "all"}


def test_nodes_that_differ_are_listed_by_kind():
    with pytest.raises(InputError, match="2 kinds") as caught:
        read(CONF, partition="all")
    assert "--host g08 3 nodes: 8 cores of 2 threads, 62.5G, 2 × a100" in " ".join(
        caught.value.fix.split()
    )
    assert keys(scontrol("a", memory=64010) + scontrol("b"))["memory"] == "64000M"


@pytest.mark.parametrize(
    ("outputs", "options", "message"),
    [
        ([CONF], {"partition": "gpus"}, "write gpu"),
        ([CONF], {"host": "zzz"}, "pick one of g08"),
        ([CONF], {"host": "g08", "partition": "cpu"}, "not in the partition"),
        (["\n" + scontrol(memory="64G")], {}, "0.txt:2: RealMemory=64G"),
        ([slurm_json()[:-30]], {}, "cut short"),
        (['{"a":' * 100_000], {}, "JSON is broken"),
        ([lscpu(), lscpu("0-7", threads=1)], {}, "second machine"),
        ([scontrol(extra="CoreSpecCount=8")], {}, "no real node"),
        (["NodeName=n[1-999999999999] CPUs=1"], {}, "more than 250,000"),
        (["NodeName=a[1-999]b[1-999]c[1-999] CPUs=1"], {}, "more than 250,000"),
        (["NodeName=n[2-1] CPUs=1"], {}, "not a list of hosts"),
        (["a " + "gpu:," * 200_000 + " b"], {}, "no node is described"),
        ([""], {}, "empty"),
    ],
)
def test_bad_input(outputs, options, message):
    with pytest.raises(InputError, match=message):
        read(*outputs, **options)


def test_host_lists():
    assert " ".join(expand_hosts("a[09-10,3],b,r[1-2]n[1-2]x")) == (
        "a09 a10 a3 b r1n1x r1n2x r2n1x r2n2x"
    )


def test_ten_thousand_nodes():
    text = "".join(scontrol(f"n{index}", memory=64000 + index % 7) for index in range(10_000))
    assert keys(text, partition="gpu").items() >= PLAIN.items()


def damaged(text, rng):
    junk = ["0", "-1", "9" * 30, "[", "]", '"', "=", ":", ",", "-", "\n", "\\\n", "²", "\0", "{"]
    for _ in range(rng.randint(1, 4)):
        start = rng.randrange(len(text) + 1)
        end = start + rng.choice([0, 1, 1, 3, 40])
        text = text[:start] + rng.choice([*junk, "", text[start:end] * 2]) + text[end:]
    return text


def test_damaged_outputs_give_a_valid_file_or_a_message():
    rng, outcomes = random.Random(0), set()
    reserved = scontrol("g08", extra="CoreSpecCount=1 CPUSpecList=0-1")
    for _ in range(600):
        outputs = [
            rng.choice(
                [reserved, slurm_json(name="g08"), CONF, SINFO.replace("g[1", "g[08-09],h[1")]
            ),
            rng.choice([lscpu(), numactl()]),
            rng.choice([topo(), nvidia_smi(), collect_env()]),
        ]
        index = rng.randrange(3)
        outputs[index] = damaged(outputs[index], rng)
        try:
            read(*outputs, host="g08", partition=rng.choice([None, "gpu"]))
            outcomes.add("read")
        except InputError:
            outcomes.add("refused")
    assert outcomes == {"read", "refused"}
