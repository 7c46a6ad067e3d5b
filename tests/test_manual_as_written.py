"""The manual's commands, unchanged and through a shell, with the real pretrained models: `make test-manual`.

Datasets are small stand-ins at the places that the commands name. The pages share one database, as a reader's would.
"""

import os
import shutil
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import pytest
from huggingface_hub.constants import HF_HOME

import caption_builders
import manual
import stand_ins
from mmbench import TaskSpec, registry
from stand_ins.base_to_novel import write_imagenet_variants
from stand_ins.noise import Noise

pytestmark = pytest.mark.as_written

# test_tutorial.py follows the tutorial as it is written.
PAGES = [page for page in manual.PAGES if manual.commands(page) and page.name != "tutorial.md"]
PLACEHOLDERS = {"--task TASK --data DATA": "--task mosi --data mosi_data.pkl"}
# What a page takes for granted.
DEMO = "mmbench eval --method gram --method gram:cosine --task demo-retrieval"
BEFORE = dict.fromkeys(("results.md", "statistics.md", "tables.md"), DEMO)
BEFORE["checkpoints.md"] = "mmbench caption ~/photos captions.jsonl"


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """It is also the working folder and MMBENCH_DATA."""
    home = tmp_path_factory.mktemp("home")
    for spec in registry.installed().all(TaskSpec):
        if not spec.synthetic:
            stand_ins.write(spec, home / spec.name, full_size=False)
    for other in ("refcoco+", "refcocog"):
        shutil.copytree(home / other, home / "refcoco", dirs_exist_ok=True)
    (home / "data").mkdir()
    links = {"data/imagenet": "imagenet", "data/eurosat": "eurosat", "data/caltech-101": "caltech101"}
    links |= {"pictures": "image-folder", "clips": "retrieval/clips", "mosi_data.pkl": "mosi/data.pkl"}
    for link, target in links.items():
        (home / link).symlink_to(home / target)
    write_imagenet_variants(home / "data")
    shutil.copy(home / "retrieval/manifest.csv", home / "clips.csv")
    (home / "msrvtt/resplit").mkdir()
    for listing in home.glob("msrvtt/*.json"):
        shutil.copy(listing, home / "msrvtt/resplit")
    shutil.copytree(manual.ROOT / "leaderboards/suites", home / "leaderboards/suites")

    noise, photos = Noise("photos", full_size=False), [{"id": n, "file_name": f"{n}.jpg"} for n in range(4)]
    for photo in photos:
        noise.picture(path := home / "photos" / photo["file_name"])
        path.with_suffix(".txt").write_text(noise.sentence())
    boxes = [{"id": n, "image_id": n, "bbox": [8, 8, 40, 48], "category_id": 1} for n in range(4)]
    detections = {"images": photos, "annotations": boxes, "categories": [{"id": 1, "name": "square"}]}
    caption_builders.write_json(home / "instances.json", detections)
    for number in range(576):
        members = caption_builders.shard_members(home / "cc3m", [number], plain=True)
        caption_builders.tar(home / f"cc3m/{number:04d}.tar", members)
    (home / "embed.py").write_text(manual.blocks("docs/predictions.md", "python")[0])
    (home / "own.py").write_text(manual.blocks("docs/fusion-data.md", "python")[0])
    subprocess.run([sys.executable, "own.py"], cwd=home, check=True)
    return home


@pytest.fixture
def served_model(page):
    with caption_builders.chat_server(port=8000) if page.name == "generation.md" else nullcontext():
        yield


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(manual.ROOT)))
def test_commands_run_as_written(page, home, served_model):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("MMBENCH_")}
    environment |= {"HOME": str(home), "MMBENCH_DATA": str(home), "MMBENCH_CACHE": str(home), "HF_HOME": HF_HOME}
    environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{environment['PATH']}"
    lines = [line for line in manual.shell_lines(page) if line.startswith(("mmbench ", "python embed.py"))]
    for line in filter(None, [BEFORE.get(page.name), *lines]):
        for placeholder, value in PLACEHOLDERS.items():
            line = line.replace(placeholder, value)
        done = subprocess.run(["bash", "-c", line], cwd=home, env=environment, capture_output=True, text=True)
        print(f"$ {line}\n{done.stdout}", flush=True)
        assert done.returncode == 0, f"{line}\n{done.stderr[-3000:]}"
