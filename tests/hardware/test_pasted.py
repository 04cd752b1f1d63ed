"""What people paste when they are asked about their nodes."""

import json

import pytest
from hardware.outputs import SINFO, collect_env, lscpu, numactl, nvidia_smi, scontrol, topo
from hardware.reading import PLAIN, keys, read
from support import hpcfit, write

from hpcfit import InputError

A100 = {"gpus": 2, "gpu_vendor": "nvidia", "gpu_model": "NVIDIA A100-SXM4-40GB"}
LONG = """\
NODELIST   NODES PARTITION       STATE CPUS    S:C:T MEMORY TMP_DISK WEIGHT AVAIL_FE REASON
g1             1      gpu*    drained* 16      2:4:2 {:>6}        0      1 avx512,i Not responding
"""


@pytest.mark.parametrize(
    "table",
    [
        SINFO,
        "\n".join(" ".join(row.split()) for row in SINFO.splitlines()),
        "\n".join("|".join(row.split()) for row in SINFO.splitlines()),
        "\n".join(f"| {' | '.join(row.split())} |\n|--|" for row in SINFO.splitlines()),
        "\n".join(",".join(row.split()) for row in SINFO.splitlines()),
        "$ squeue\nJOBID PARTITION NODELIST\n7 other x1\n$ sinfo\n" + SINFO + "$ date\nMonday\n",
    ],
)
def test_sinfo(table):
    found = read(table)
    assert found.keys.items() >= {**PLAIN, "name": "g1"}.items()
    assert found.keys["site"] == {"partition": "gpu", "max_time": "2-00:00:00", "gpu_type": "a100"}
    assert not found.warnings
    assert keys(table, partition="short")["site"]["max_time"] == "01:00:00"


@pytest.mark.parametrize(
    "options",
    [
        ["-o", "%all"],
        ["-N", "-o", "%.20G %.30E %.9m %12P %z %.12l %N %C"],
        ["-O", "partition,reservation,gres,gresused,memory,sockets,cores,threads,time,nodelist"],
        ["-o", "%P %X %Y %Z %c %m %G %l"],
    ],
)
def test_the_real_sinfo_says_what_scontrol_says(slurm, options):
    for partition in ("gpu", "smt"):
        expected = keys(slurm("scontrol", "show", "node"), partition=partition)
        found = keys(slurm("sinfo", *options), partition=partition)
        for key in ("cores", "threads_per_core", "sockets", "memory", "gpus"):
            assert found[key] == expected[key]


@pytest.mark.parametrize(
    ("table", "expected", "unconfirmed"),
    [
        (LONG.format(64000), {"memory": "64000M", "avx512": True}, None),
        (LONG.format(103100), {"memory": "103100M"}, ["memory"]),
        ("CPUS MEMO STATE\n  16 6400 idle\n", {"memory": "6400M"}, ["cores", "memory"]),
        ("S:C:T CPUS MEMORY\n2+:4+:2 16+ 64000+\n", {"cores": 8}, ["cores", "memory"]),
        ("GRES            NODELIST\ngpu:a100:2(S:0-1g[1-3,1\n", {"gpus": 2, "name": "g1"}, None),
        ("GRES      NODELIST\ngpu:a100:1g1\n", {"gpus": 1}, ["gpus"]),
        ("NODELIST GRES\ng1 gpu:nvidia_a100-sx\n", {"gpus": None}, None),
    ],
)
def test_what_sinfo_cuts_off_or_sums_up_is_not_trusted(table, expected, unconfirmed):
    found = keys(table)
    assert {key: found.get(key) for key in expected} == expected
    assert found.get("unconfirmed") == unconfirmed


def test_an_exact_source_wins_over_sinfo():
    rough = "PARTITION S:C:T CPUS MEMORY NODELIST\nall 2:4:2 16 32000+ g[1-2]\n"
    exact = "gpu 2:4:2 16 64000 g1\n"
    for outputs in ([rough, scontrol()], [scontrol(), rough], [rough + exact]):
        found = keys(*outputs, host="g1")
        assert (found["memory"], found.get("unconfirmed")) == ("64000M", None)
    plain = "PARTITION AVAIL TIMELIMIT NODES STATE NODELIST\ngpu* up 4:00:00 9 idle g[1-9]\n"
    found = keys(plain + scontrol("g5"))
    assert (found["name"], found["cores"], found["site"]["max_time"]) == ("g5", 8, "04:00:00")


def test_rows_without_hosts_can_be_picked():
    table = "PARTITION CPUS MEMORY GRES\ngpu 16 64000 gpu:2\n...\ngpu 32 64000 gpu:4\n"
    with pytest.raises(InputError, match="--host gpu-2"):
        read(table)
    found = read(table, host="gpu-2")
    assert found.keys["gpus"] == 4
    assert "header: 3" in found.warnings[0]


@pytest.mark.parametrize(
    "output",
    [
        nvidia_smi(),
        nvidia_smi() + "epoch 1\nGPU 0: 31 samples\n" + nvidia_smi(),
        "index, name, memory.total [MiB]\n" + "0, NVIDIA A100-SXM4-40GB, 40960 MiB\n" * 2 + "$\n",
    ],
)
def test_nvidia_smi(output):
    assert keys(output) == {**A100, "gpu_memory": "40960M", "source": "nvidia-smi"}


def test_names_that_the_table_cuts_short():
    cut = nvidia_smi("NVIDIA A100-SXM...")
    assert keys(cut)["gpu_model"] == "NVIDIA A100"
    assert "gpu_model" not in keys(nvidia_smi("NVIDIA GeForce RTX 30..."))
    for outputs in ([cut, collect_env()], [collect_env(), cut]):
        assert (
            keys(*outputs).items() >= {**A100, "gpu_memory": "40960M", "gpu_numa": [1, 0]}.items()
        )


def test_mig():
    assert "MIG is on" in read(nvidia_smi(mig="Enabled")).warnings[0]
    slices = "".join(f"  MIG 3g.20gb     Device  {index}: (UUID: MIG-a)\n" for index in (0, 1))
    found = keys("".join(f"GPU {n}: NVIDIA A100 (UUID: GPU-b)\n{slices}" for n in (0, 1)))
    assert (found["gpus"], found["gpu_model"]) == (4, "MIG 3g.20gb")


def test_collect_env():
    found = keys(collect_env())
    assert found.items() >= {**A100, "cores": 8, "avx512": True, "gpu_numa": [1, 0]}.items()
    assert keys(collect_env("GPU 0: Tesla T4", ""))["gpus"] == 1
    assert "gpus" not in keys(collect_env("Could not collect", ""))


def test_collect_env_with_rocm():
    name = "AMD Instinct MI250X (gfx90a:sramecc+:xnack-)"
    alone = keys(collect_env(name, ""))
    assert (alone["gpu_vendor"], alone["gpu_model"]) == ("amd", "AMD Instinct MI250X")
    assert "gpus" not in alone
    domains = "".join(f"\nGPU[{n}]\t\t: (Topology) Numa Node: {1 - n}" for n in (0, 1))
    assert keys(collect_env(name, domains)).items() >= {"gpus": 2, "gpu_numa": [1, 0]}.items()


def test_numactl_with_what_slurm_says():
    found = keys(scontrol(), numactl("0 1 2 3 8 9\n10 11", "4 5 6 7 12 13 14 15", ""), topo())
    assert found.items() >= {**PLAIN, "numa": {0: "0-3", 1: "4-7"}, "gpu_numa": [1, 0]}.items()
    assert "unconfirmed" not in found
    assert keys("NodeName=a CPUs=16 RealMemory=900", numactl())["cores"] == 8
    assert keys(lscpu("0-3"), numactl())["numa"] == {0: "0-3", 1: "4-7"}
    login = read(scontrol(), numactl("0 1", "2 3"))
    assert "numa" not in login.keys and "numactl is ignored" in login.warnings[0]


@pytest.mark.parametrize(
    ("domains", "cores", "threads"),
    [((), 8, 2), (("0 1 2 3", "4 5 6 7", ""), 8, 1), (("0 2 4 6", "1 3 5 7"), 8, 1)],
)
def test_numactl_alone_is_a_guess(domains, cores, threads):
    found = keys(numactl(*domains))
    assert (found["cores"], found["threads_per_core"], found["memory"]) == (
        cores,
        threads,
        "65000M",
    )
    assert found["unconfirmed"] == ["cores", "memory"]


@pytest.mark.parametrize(
    ("outputs", "message"),
    [
        ([numactl().partition("node 1")[0]], "cut short"),
        ([numactl("0 1", "2 3").partition("node 1")[0]], "cut short"),
        ([numactl(), numactl("0 1", "2 3")], "second machine"),
        ([nvidia_smi(gpus=1), topo()], "GPUs differ"),
        ([nvidia_smi("Tesla T4"), collect_env()], "GPUs differ"),
    ],
)
def test_bad_input(outputs, message):
    with pytest.raises(InputError, match=message):
        read(*outputs)


def test_an_unreadable_file_is_named_and_does_not_stop_the_others():
    half = write("half.txt", scontrol("other", gres="gpu:8") + scontrol(memory="64G"))
    done = hpcfit("detect", "gone.txt", half, write("a", scontrol()), write("b", "Hi!"), "--json")
    assert json.loads(done.stdout).items() >= PLAIN.items()
    assert done.stderr.count("warning: left out") == 3
    done = hpcfit("detect", "gone.txt", half, expect=2)
    assert "gone.txt: cannot read" in done.stderr and "half.txt:13: RealMemory" in done.stderr


@pytest.mark.parametrize(
    ("rest", "gpus", "kind"),
    [
        ("CfgTRES=cpu=16,mem=64000M,gres/gpu=2 AllocTRES=gres/gpu=1", 2, None),
        ("CfgTRES=cpu=16,gres/gpu=2,gres/gpu:a100=2,gres/gpumem=80", 2, "a100"),
        ("CfgTRES=cpu=16,gres/gpu:a100=3", 3, "a100"),
        ("Gres=gpu:4 CfgTRES=cpu=16,gres/gpu=2", 4, None),
        # A site that does not account for GPUs leaves them out, so this does not mean none.
        ("CfgTRES=cpu=16,mem=64000M", None, None),
    ],
)
def test_gpus_of_a_paste_without_its_gres_line(rest, gpus, kind):
    found = keys(
        "NodeName=g1 CoresPerSocket=4\n"
        f"   CPUTot=16 RealMemory=64000 Sockets=2 ThreadsPerCore=2\n   {rest}\n"
    )
    assert (found.get("gpus"), found.get("site", {}).get("gpu_type")) == (gpus, kind)
