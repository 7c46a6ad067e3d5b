"""On seeded corruptions of a good file, every reader gives a result or our own error, in bounded time and memory."""

import json
import random
import re
import resource
import signal
from contextlib import suppress

import h5py
import numpy as np
import pytest
from PIL import Image

import box_builders
import builders
import caption_builders
import fusion_builders
import mmbench
import picture_builders
import result_builders
from mmbench.engine.external import opened_without_method
from mmbench.engine.option_files import with_option_file
from mmbench.engine.request import Request
from mmbench.leaderboard.paper import paper_table
from mmbench.leaderboard.store import Store
from mmbench.media.audio import read_sound
from mmbench.media.image import read_image
from mmbench.media.video import read_frames
from mmbench.sweep.suite import read_suite
from mmbench.tasks.base_to_novel.catalogue import STANDARD
from mmbench.tasks.tabular import read_toml

TRIES, MOST_SECONDS, MOST_GROWTH_KB = 40, 60, 1 << 20
TOKENS = [
    b"null",
    b"-1",
    b"1e999",
    b"NaN",
    b'""',
    b"[]",
    b"{}",
    b"true",
    b"[[0]]",
    b"9" * 30,
    b'"\\u0000"',
    b'"../x"',
    b"0.5",
]


def corrupted(content, rng):
    start = rng.randrange(len(content))
    values = list(re.finditer(rb'"[^"]*"|\[[^][]*\]|-?[\d.]+', content)) if content.isascii() else []
    if values and rng.random() < 0.7:
        found = rng.choice(values)
        return content[: found.start()] + rng.choice(TOKENS) + content[found.end() :]
    middle = rng.choice([None, b"", rng.randbytes(1), rng.randbytes(4), b"\xff\xff\xff\x7f"])
    return content[:start] + (b"" if middle is None else middle + content[start + (len(middle) or 7) :])


def task(name, data, *patterns, **settings):
    files = [path for pattern in patterns for path in data.rglob(pattern)] if patterns else [data]
    settings = {f"task.{key}": value for key, value in settings.items()}
    return files, lambda: opened_without_method(Request([], name, data, settings=settings))


def msrvtt(root, layout):
    for number in range(6):
        builders.clip(root / f"videos/video{number}.mp4", number)
    if layout == "csv":
        lines = "".join(f"ret{n},msr{n},video{n},a clip {n}\n" for n in range(6))
        (root / "MSRVTT_JSFUSION_test.csv").write_text(f"key,vid_key,video_id,sentence\n{lines}")
    else:
        builders.write_json(
            root / "descs_ret_test.json", [{"video_id": f"video{n}", "desc": f"a {n}"} for n in range(6)]
        )
    return task("msrvtt", root, "*.csv", "*.json")


def hdf5(root):
    with h5py.File(root / "own.h5", "w") as file:
        for name, array in fusion_builders.own_arrays().items():
            file[name] = array.astype("S") if array.dtype.kind == "U" else array
    return task("fusion", root / "own.h5")


def shards(root):
    caption_builders.shards(root / "shards")
    data = caption_builders.caption_file(root / "test", {"val": 2, "test": 2}, start=500)
    return list(root.rglob("*.tar")), task("retrieval", data, train=root / "shards")[1]


def predictions(root, name):
    data = fusion_builders.save_npz(root / "own.npz", arrays := fusion_builders.own_arrays())
    pairs = list(zip(arrays["test/ids"].tolist(), arrays["test/labels"].tolist(), strict=True))
    builders.write_lines(root / "p.jsonl", [{"id": each, "label": label} for each, label in pairs])
    (root / "p.csv").write_text("id,label\n" + "".join(f"{each},{label}\n" for each, label in pairs))
    np.savez(root / "p.npz", ids=arrays["test/ids"], labels=arrays["test/labels"])
    return [root / name], lambda: mmbench.score("m", "fusion", root / name, data=data)


def toml(root, text, read):
    (root / "a.toml").write_text(text)
    return [root / "a.toml"], lambda: read(root / "a.toml")


def paper(root):
    result_builders.add("m", 50)
    text = 'against = "m"\nrows = [{ method = "m", cite = "c" }]\ncolumns = [{ task = "msrvtt", where = "lr=0.1" }]'
    return toml(root, text, lambda path: paper_table(read_toml(path), Store(root.parent / "results.db")))


def picture(root, suffix):
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (9, 9, 3), dtype=np.uint8)).save(root / f"a.{suffix}")
    return [root / f"a.{suffix}"], lambda: read_image(root / f"a.{suffix}")


SUITE = 'seeds = [0, 1]\n[slurm]\ntime = 5\n[[jobs]]\ntasks = ["a"]\nmethods = "b"\nvary.method.lr = [1]'
READERS = {
    "manifest": lambda root: task("retrieval", caption_builders.caption_file(root, {"train": 4, "test": 2})),
    "msrvtt csv": lambda root: msrvtt(root, "csv"),
    "gram json": lambda root: msrvtt(root, "json"),
    "karpathy": lambda root: task("flickr8k", caption_builders.karpathy(root), "*.json"),
    "shards": shards,
    "mdetr": lambda root: task("refcoco", box_builders.mdetr(root), "*.json"),
    "refer": lambda root: task("refcoco", box_builders.refer(root), "*.json", "*.p"),
    "coop": lambda root: task("eurosat", picture_builders.coop(root, STANDARD["eurosat"]), "*.json"),
    "multibench": lambda root: task("mosi", fusion_builders.save_pickle(root / "a.pkl", fusion_builders.multibench())),
    "mmsa": lambda root: task("mosi", fusion_builders.save_pickle(root / "a.pkl", fusion_builders.mmsa())),
    "misa": lambda root: task("mosi", fusion_builders.save_pickle(root / "a.pkl", fusion_builders.misa())),
    "npz": lambda root: task("fusion", fusion_builders.save_npz(root / "a.npz", fusion_builders.own_arrays())),
    "hdf5": hdf5,
    **{f"predictions {end}": lambda root, end=end: predictions(root, f"p.{end}") for end in ("jsonl", "csv", "npz")},
    "suite": lambda root: toml(root, SUITE, lambda path: read_suite(path, root, root / "x.db")),
    "options": lambda root: toml(
        root, 'seeds = [1]\n[task]\nname = "a"\nframes = 2', lambda p: with_option_file(p, {})
    ),
    "paper": paper,
    **{end: lambda root, end=end: picture(root, end) for end in ("png", "jpg", "tiff", "webp")},
    "video": lambda root: ([path := builders.clip(root / "a.mp4")], lambda: read_frames(path, lambda times: [0])),
    "sound": lambda root: (
        [path := builders.wav(root / "a.wav", builders.tone()[:40])],
        lambda: read_sound(path, 16_000),
    ),
}


@pytest.fixture
def bounded():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    signal.signal(signal.SIGALRM, lambda *_: pytest.fail("A reader hangs."))
    signal.alarm(MOST_SECONDS)
    yield
    signal.alarm(0)
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before < MOST_GROWTH_KB


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", READERS)
def test_any_corruption_gives_a_result_or_our_own_error(name, tmp_path, bounded):
    (root := tmp_path / "data").mkdir()
    files, read = READERS[name](root)
    read()
    rng, refused = random.Random(name), 0
    for _ in range(TRIES):
        good = (path := rng.choice(sorted(files))).read_bytes()
        path.write_bytes(corrupted(good, rng))
        refused += 1
        with suppress(mmbench.UsageError):
            read()
            refused -= 1
        path.write_bytes(good)
    assert refused


def test_numeric_ids_keep_their_leading_zeros_and_paths_may_hold_anything(tmp_path):
    folder, names = tmp_path / "données d'été 数据", {"007": "a b é.png", "7": "ü #1.png", "7.0": "c%20.png"}
    for number, name in enumerate(names.values()):
        picture_builders.picture(folder / name, number)
    (folder / "m.csv").write_text(
        "ID;Caption;Image\n" + "".join(f"{k};see {k};{v}\n" for k, v in names.items()), "utf-8-sig"
    )
    rows = [
        {"id": key if key == "007" else json.loads(key), "caption": f"see {key}", "image": v}
        for key, v in names.items()
    ]
    protocols = [
        opened_without_method(Request([], "retrieval", data))[1]
        for data in (folder / "m.csv", builders.write_lines(folder / "m.jsonl", rows))
    ]
    assert protocols[0] == protocols[1] and sorted(protocols[0].examples["items"].ids) == sorted(names)
