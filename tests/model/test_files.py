import codecs
import json
import math
import pickle
from datetime import timedelta

import pytest
from support import write

from hpcfit import InputError, Job, Node, plan
from hpcfit.model.document import parse_document

G = 1024**3
NODE = "cores: 48\nmemory: 500G\ngpus: 4\n"


def job(text):
    return Job.load(write("job.yaml", text))


@pytest.mark.parametrize("text", ["500G", "500 GB", "500GiB", "512000M", "500g", "500\xa0Gi"])
def test_sizes_are_binary_however_spelt(text):
    assert job(f"memory: {text}").memory == 500 * G


def test_a_size_may_have_a_fraction():
    assert job("memory: 1.5T").memory == 1536 * G


@pytest.mark.parametrize(
    ("text", "seconds"),
    {
        "12h": 43200,
        "90m": 5400,
        "1h 30min": 5400,
        "1.5 hours": 5400,
        "1-00:00:00": 86400,
        "12:00:00": 43200,
        "10:00": 600,
        "90": 5400,
        "2-12": 216000,
        "1-2:30": 95400,
        "UNLIMITED": 0,
    }.items(),
)
def test_times_have_slurms_meaning(text, seconds):
    assert job(f"time: {text}").time == seconds


def test_values_stay_as_typed():
    loaded = job(
        "account: 0123\nname: no\ndata: {path: 1e3, preload: off}\nruns: [{lr: 1e-3, n: 010}]\n"
        "env: {A: 1.10, B: yes, http_proxy: a, HTTP_PROXY: b, EMPTY: ''}\n"
    )
    assert (loaded.account, loaded.name) == ("0123", "no")
    assert (loaded.data.path, loaded.data.preload) == ("1e3", "off")
    assert loaded.runs == ({"lr": "1e-3", "n": "010"},)
    assert loaded.env == {
        "A": "1.10",
        "B": "yes",
        "http_proxy": "a",
        "HTTP_PROXY": "b",
        "EMPTY": "",
    }


@pytest.mark.parametrize(
    "content",
    [
        codecs.BOM_UTF8 + b"cores: 48\r\nmemory: 500G\r\nthreads_per_core: 2\r\navx512: yes\r\n",
        "cores: 48\nmemory: 500G\nthreads_per_core: 2\navx512: on".encode("utf-16"),
        "cores: 48\nmemory: 500G\nthreads_per_core: 2\navx512: True".encode("utf-16-be"),
        b"---\nCores: '48'\nMEMORY: 500G\nThreads-Per-Core: 2\nAVX512: Yes\ngpus:\n...\n",
        json.dumps(
            {"cores": 48, "memory": "500G", "threads_per_core": 2, "avx512": True}, indent="\t"
        ).encode(),
    ],
)
def test_files_as_people_save_them(content, tmp_path):
    (tmp_path / "node.yaml").write_bytes(content)
    assert Node.load("node.yaml") == Node(cores=48, memory="500G", threads_per_core=2, avx512=True)


@pytest.mark.parametrize("ensure_ascii", [True, False])
@pytest.mark.parametrize(("indent", "colon"), [(None, ":"), ("\t", ":\t"), (1, "\n : ")])
def test_json_is_read_as_json_reads_it(ensure_ascii, indent, colon):
    texts = ["run🙂", "\\ud83d\\ude42", "\\🙂", '"/\t\n: ', "a\x7f\x85 \u2028 \ufeff\uffff", "é #"]
    data = {"workers": 3, "setup": texts, "env": dict.fromkeys(texts, "🙂")}
    text = json.dumps(data, ensure_ascii=ensure_ascii, indent=indent, separators=(",", colon))
    assert parse_document(f"\t{text}\n\t", "job.yaml").data == data | {"workers": "3"}


def test_json_has_the_checks_and_lines_of_yaml():
    with pytest.raises(InputError, match=r"job.json:2.*already set on line 1"):
        parse_document('{"name": "\\ud83d\\ude42", "workers": 1,\n"workers": 2}', "job.json")


@pytest.mark.parametrize("form", ["setup: |-\n  {}", "{{setup: '{}'}}", "{{\"setup\": '{}'}}"])
def test_json_inside_a_yaml_value_stays_as_typed(form):
    value = '{"a":\t"\\ud83d\\ude42"}'
    assert parse_document(form.format(value), "job.yaml").data == {"setup": value}


@pytest.mark.parametrize(
    ("text", "where", "words"),
    [
        (NODE + "gpu_modle: h100\n", 4, "write `gpu_model`"),
        ("coers: 48\nmemory: 1G\n", 1, "write `cores`"),
        (NODE + "Cores: 24\n", 4, "already set on line 1"),
        (NODE + "site:\n\tpartition: gpu\n", 5, "indent with spaces"),
        (NODE + "site:\n\xa0\xa0partition: gpu\n", 5, "plain spaces"),
        (NODE + "partition: gpu\n", 4, "move it under `site:` or under `job:`"),
        (NODE + "job:\n  data:\n    preload: tape\n", 6, "'ram'"),
        (NODE + "job:\n  workers: -1\n", 5, "greater than or equal to 0"),
        (NODE + "job:\n  command: [a.py, {workers}]\n", 5, "in quotes"),
        (NODE + "job:\n  command: torchrun a.py\n", 5, "give only the script"),
        (NODE + "job:\n  name: 'a\n  time: 1h\n", 5, "not valid YAML"),
        (NODE + "job:\n  sbatch:\n    cpus-per-t: 3\n", 6, "`cores_per_process`"),
        (NODE + "job:\n  env:\n    A B: 3\n", 6, "cannot name a variable"),
        (NODE + "job:\n  runs:\n  - {a: 1}\n  - {b: 1}\n", 7, "same names"),
        (NODE + "job:\n  training: {samples: 50.000}\n", 5, "decimals or thousands"),
        (NODE + "numa:\n  0: 0-23,48-71\n  1: 24-47\n", 4, "without SMT siblings"),
        (NODE + "gpu_numa: [0, 1]\n", 4, "2 entries for 4 GPUs"),
        (NODE + "---\ncores: 2\n", 5, "second document"),
        (NODE + "site:\n  env: {IFNAME: hsn0,hsn1}\n", 5, "'hsn1' is read as a key"),
        ("cores:\xa048\nmemory: 500G\n", 1, "no-break space"),
        ("```yaml\n" + NODE + "```\n", 1, "remove the line"),
        ("cores: 48\nmemory: 500\n", 2, "write 500G or 500M"),
        ("cores: 48\nmemory: 1,5T\n", 2, "1.5T"),
        ("cores: 48\n", 1, "memory: this key is required"),
        ("cores:48\nmemory:500G\n", 1, "space after the colon"),
        ("# nothing\n", 1, "empty"),
        ("", 1, "empty"),
        ("a: " + "[" * 100 + "]" * 100, 1, "nested too deeply"),
    ],
)
def test_a_fault_gets_its_line_and_fix(text, where, words):
    write("node.yaml", text)
    with pytest.raises(InputError) as caught:
        Node.load("node.yaml")
    assert caught.value.where == f"node.yaml:{where}"
    assert words in str(caught.value)
    assert caught.value.fix


def test_large_files_and_alias_bombs_are_refused():
    with pytest.raises(InputError, match="larger than 1 MB"):
        job("# " + "x" * 1024 * 1024)
    levels = [f"k{n}: &k{n} [{', '.join([f'*k{n - 1}'] * 10)}]" for n in range(1, 12)]
    with pytest.raises(InputError, match="aliases expand"):
        job("\n".join(["k0: &k0 text", *levels]))


def test_anchors_and_merges_work():
    runs = job("runs:\n- &first {lr: 1, seed: 0}\n- {<<: *first, seed: 1}\n").runs
    assert runs == ({"lr": "1", "seed": "0"}, {"lr": "1", "seed": "1"})


def test_a_job_goes_on_top_of_another():
    base = job("workers: 4\ntime: 1h\nenv: {A: 1, B: 2}\ndata: {path: a, size: 1G, preload: ram}")
    merged = Job(workers=0, env={"B": 3}, data={"preload": "disk"}).over(base)
    assert (merged.workers, merged.time, merged.env) == (0, 3600, {"A": "1", "B": "3"})
    assert (merged.data.path, merged.data.size, merged.data.preload) == ("a", G, "disk")
    assert Job(data="b").over(base).data.size is None


def test_models_survive_dumping_and_pickling():
    node = Node(cores=4, memory="500000M", numa={0: "0-3"}, job={"time": "36h", "runs": [{"a": 1}]})
    assert Node.model_validate_json(node.model_dump_json()) == node
    assert Node(**node.model_dump()) == node
    assert pickle.loads(pickle.dumps(node)) == node


@pytest.mark.parametrize(
    ("change", "seconds"),
    [
        (lambda time: time, 3600),
        (lambda time: time * 2, 7200),
        (lambda time: time * 1.5, 5400),
        (lambda time: math.ceil(time / 7), 515),
        (lambda time: time // 2 + time, 5400),
        (lambda time: max(time - 600, time // 4), 3000),
        (lambda time: pickle.loads(pickle.dumps(time)) * 2, 7200),
        (lambda time: time // 60, 3600),  # Minutes, as a plain number is.
        (lambda time: f"{time / 3600}h", 3600),
        (lambda time: timedelta(seconds=time), 3600),
        (lambda time: 90, 5400),
    ],
)
def test_a_time_from_a_model_keeps_its_unit(change, seconds):
    hour = Job(time="1h", requeue=True)
    for time in (hour.time, plan(Node(cores=4, memory="8G"), hour).time_seconds):
        assert Job(time=change(time)).time == seconds


def test_every_value_of_a_model_goes_back_in_unchanged():
    first = job(
        "time: 36h\nrequeue: lightning\nrequeue_warning: 90s\nmemory: 1.5G\nruns: [{a: 1}]\n"
        "command: t.py $A\nsbatch: {hold: yes}\ndata: {path: d, size: 3M}\nenv: {A: 01}\n"
        "training: {step_time: 50ms}\nsetup: module load a"
    )
    assert Job(**dict(first)).model_dump() == first.model_dump()
    assert Job(memory=first.memory * 2, requeue_warning=first.requeue_warning * 2).model_dump(
        exclude_unset=True
    ) == {"memory": "3G", "requeue_warning": "00:03:00"}
    for wrong in ({"time": first.memory}, {"memory": first.time}, {"memory": first.memory // G}):
        with pytest.raises(InputError):
            Job.checked(wrong, {})


@pytest.mark.parametrize("text", ["[" * 500_000, "- " * 400_000, "&a [*a]"])
def test_nesting_without_end_is_refused(text):
    with pytest.raises(InputError, match=r"nested too deeply|nesting depth"):
        job(f"setup:\n {text}")


@pytest.mark.parametrize("line", ["setup: ! grep a b", "setup: !x y", "command: *.py"])
def test_yamls_own_marks_are_named(line):
    with pytest.raises(InputError, match=r"job\.yaml:2: YAML reads a leading"):
        job(f"name: é😀\n{line}")
