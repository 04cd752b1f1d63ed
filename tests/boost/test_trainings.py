"""`--boost=decode` on whole jobs: workers, ranks, packed runs and containers."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from boost.differential import picture
from boost.jobs import boost_lines, script, storing_everything, told, write_photos
from images import build_image
from support import hpcfit, write


def run(file, *arguments, options=(), env=None):
    env = storing_everything() | (env or {})
    return hpcfit("run", "--boost=decode", *options, "--", file, *arguments, env=env)


def test_nothing_is_loaded_or_made_before_it_is_needed():
    file = script("""
        import sys
        before = list(sys.modules)
        import numpy
        files = os.listdir(os.environ["_HPCFIT_NODE_DIR"])
        tell(before=before, after=list(sys.modules), files=files)
    """)
    [found] = told(run(file).stdout)
    unneeded = "hpcfit.node_memory.store", "hashlib", "PIL"
    assert not [name for name in found["before"] if name.startswith(unneeded)]
    assert "hpcfit.runtime.integrations.readers.numpy" in found["after"]
    assert "PIL" not in found["after"] and not {"cache", "decoded-v2"} & set(found["files"])


def test_it_is_off_unless_asked_for():
    write_photos(1)
    file = script("from PIL import Image; Image.open('0.jpg').load(); tell()")
    done = hpcfit("run", "--", file, env=storing_everything())
    assert "misses" not in told(done.stdout)[0] and not boost_lines(done.stderr)


def test_an_unknown_release_passes_through_with_one_line():
    write_photos(1)
    file = script("""
        import PIL
        from PIL import Image
        PIL.__version__ = "99.0.0"
        for _ in range(2):
            Image.open("0.jpg").load()
        tell()
    """)
    run(file, options=["--runs", 2])
    [line] = [line for line in run_logs().splitlines() if "pillow.decode" in line]
    assert "is off: it was compared with Pillow 9.5 to 13.0, and this is 99.0.0" in line
    assert ["misses" in found for found in told(run_logs())] == [False, False]


@pytest.mark.parametrize("first", ["Image", "TiffImagePlugin", "WebPImagePlugin"])
def test_every_format_is_hooked_whichever_module_is_imported_first(first):
    for name in ("a.jpg", "a.png", "a.tif", "a.webp"):
        picture("RGB", (80, 60), 0).save(name, compression="tiff_lzw")
    file = script(f"""
        import glob, PIL.{first}
        for name in 2 * glob.glob("a.*"):
            PIL.Image.open(name).load()
        tell()
    """)
    done = run(file)
    assert told(done.stdout)[0]["hits"] == 4 and len(boost_lines(done.stderr)) == 1


TRAINING = """
    import hashlib, sys
    import numpy as np, torch
    from PIL import Image, ImageFile

    class Photos:
        def __init__(self):
            self.open, self.load = Image.open, ImageFile.ImageFile.load  # It must pickle.

        def __len__(self):
            return 12

        def __getitem__(self, index):
            self.load(image := self.open(f"{index}.jpg"))
            image.paste((0, 0, 0), (0, 0, int(torch.randint(80, ())), 9))
            return np.array(image)

    if __name__ == "__main__":
        torch.manual_seed(0)
        dataset = Photos()
        loader = torch.utils.data.DataLoader(
            dataset, 3, shuffle=True, num_workers=2, multiprocessing_context=sys.argv[1]
        )
        for _ in range(2):
            print(hashlib.sha256(torch.cat(list(loader)).numpy()).hexdigest(), flush=True)
        tell()
"""


@pytest.mark.torch
def test_workers_share_the_store_and_augmentation_stays_random():
    write_photos(12)
    file = script(TRAINING)
    plain = subprocess.check_output([sys.executable, file, "fork"], text=True).split()
    assert len(set(plain)) == 2
    for method in ("fork", "spawn", "forkserver"):
        done = run(file, method)
        [found], [line] = told(done.stdout), boost_lines(done.stderr)
        assert done.stdout.split()[:2] == plain, method
        assert (found["hits"], found["misses"], found["entries"]) == (12, 12, 12), method
        assert line.startswith("hpcfit: boost decode: keeping decoded files in RAM, up to ")
        assert not Path(found["folder"]).exists()


# The second process waits for the first, and then needs to decode nothing.
IN_TURN = """
    import time
    from PIL import Image
    while int(os.environ.get("HPCFIT_INDEX") or os.environ["RANK"]) and not os.path.exists("read"):
        time.sleep(0.05)
    pixels = [Image.open(f"{index}.jpg").getpixel((9, 9)) for index in range(5)]
    tell(pixels=pixels, inside=os.environ.get("INSIDE"))
    open("read", "w").close()
"""


def run_logs():
    return "".join(log.read_text() for log in sorted(Path("hpcfit-jobs").glob("*/runs/*.log")))


def assert_shared(output):
    first, second = told(output)
    assert [(each["hits"], each["entries"]) for each in (first, second)] == [(0, 5), (5, 5)]
    assert first["pixels"] == second["pixels"] and not Path(first["folder"]).exists()
    return second


@pytest.mark.torch
def test_ranks_share_the_store():
    write_photos(5)
    write("job.yaml", "{processes_per_node: 2, cores_per_process: 1}")
    done = run(script(IN_TURN), options=["job.yaml"])
    assert_shared(done.stdout)
    assert len(boost_lines(done.stderr)) == 1


@pytest.mark.parametrize("at_once", [1, 2])
def test_packed_runs_share_the_store(at_once):
    write_photos(5)
    done = run(script(IN_TURN), options=["--runs", 2, "--processes-per-node", at_once])
    assert_shared(run_logs())
    assert len(boost_lines(done.stderr + run_logs())) == 1


def test_runs_in_containers_share_the_store(monkeypatch):
    write_photos(5)
    # The image's own PYTHONPATH replaces the user's, and --contain hides the host's /dev/shm.
    job = build_image(monkeypatch, f"PYTHONPATH={Path('site').absolute()}")
    write("job.json", json.dumps(job | {"runs": 2, "container_options": "--contain"}))
    run(script(IN_TURN), options=["job.json"])
    assert assert_shared(run_logs())["inside"]


def test_what_fills_a_cache_is_not_stored_again():
    write_photos(61)
    file = script("""
        import hpcfit, numpy as np
        from PIL import Image

        class Photos:
            def __len__(self):
                return 60

            def __getitem__(self, index):
                return np.array(Image.open(f"{index}.jpg"))

        assert len(hpcfit.cache(Photos(), key="photos")) == 60
        tell()
        Photos()[60]
        tell()
    """)
    filled, later = told(run(file).stdout)
    assert filled["entries"] <= 8  # The cache tries a few samples before it begins.
    assert later["hits"] + later["misses"] > 60 and later["entries"] == filled["entries"] + 1


@pytest.mark.parametrize("options", [[], ["--runs", 2]])
def test_the_stores_guard_is_not_taken_for_the_trainings_background_work(options):
    write_photos(1)
    file = script("from PIL import Image; Image.open('0.jpg').load(); tell()")
    done = hpcfit("run", "--boost=decode", *options, "--", file, env=storing_everything())
    assert told(done.stdout + run_logs())[0]["stored_bytes"]
    assert " running" not in done.stderr and "background" not in done.stderr
