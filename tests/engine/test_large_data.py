"""The shortcuts that planning takes for large datasets change no result."""

import gc
import json
import random

import pytest

from builders import write_json
from mmbench.engine.plan import make_plan
from mmbench.engine.request import Request
from mmbench.garbage import without_collecting
from mmbench.storage import hashing, parsed
from mmbench.storage.locations import cache_folder
from mmbench.tasks.discovery import MediaIndex


def picture(path, number):
    """Its bytes owe nothing to a library's version."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"P5 40 30 255\n" + bytes([number]) * 1200)


def karpathy(root):
    images = []
    for number, split in enumerate(["train"] * 4 + ["val"] * 2 + ["test"] * 3):
        picture(root / f"images/{number}.pgm", number)
        images.append(
            {"filename": f"{number}.pgm", "split": split, "sentences": [{"raw": f" Café  {number}"}, "a view"]}
        )
    return "zero-shot", "flickr8k", write_json(root / "dataset_flickr8k.json", {"images": images})


def mdetr(root):
    for split, numbers in {"train": range(6), "val": range(6, 9)}.items():
        images, boxes = [], []
        for row, number in enumerate([*numbers] * 3):
            picture(root / "train2014" / (file := f"COCO_train2014_{number:012d}.pgm"), number)
            images.append({"id": row, "file_name": file, "width": 40, "height": 30, "caption": f"A view {row // 2}"})
            boxes.append({"id": row, "image_id": row, "bbox": [row / 3, 2, 20.005, 11]})
        path = write_json(root / f"finetune_refcoco_{split}.json", {"images": images, "annotations": boxes})
    return "mean-box", "refcoco", path


def coop(root):
    rows = {split: [] for split in ("train", "val", "test")}
    for number in range(24):
        picture(root / "2750" / (file := f"c{number % 4}/{number}.pgm"), number)
        rows[list(rows)[number // 8]].append([file, number % 4, f"a view {number % 4}"])
    return "zero-shot", "eurosat", write_json(root / "split_zhou_EuroSAT.json", rows)


# As version 0.4.0 has them, and a hash of the examples in order. Other keys would part new runs from stored ones.
@pytest.mark.parametrize(
    ("layout", "key", "order"),
    [
        (karpathy, "flickr8k-v1-07ad48d58c45", "4d8c8db5"),
        (mdetr, "refcoco-v1-72276ab4bc44", "4f1d8c5d"),
        (coop, "eurosat-v1-f5d18feab278", "ac08b6e4"),
    ],
)
def test_a_protocol_is_the_released_one_until_its_list_changes(layout, key, order, tmp_path, monkeypatch):
    monkeypatch.setattr(hashing, "_SETTLE_NS", 0)
    method, task, listing = layout(tmp_path / "data")
    request = Request([method], task, tmp_path / "data", "tiny")
    for _ in ("read", "remembered"):
        protocol = make_plan(request).protocol
        assert (protocol.key, hashing.digest([each.ids for each in protocol.examples.values()])[:8]) == (key, order)
    listing.write_text(listing.read_text().replace(" view", " sight"))
    assert make_plan(request).protocol.key != key


def test_a_file_is_parsed_again_if_it_or_the_readers_or_the_memo_change(tmp_path, monkeypatch):
    monkeypatch.setattr(parsed, "_PACKAGE", tmp_path)
    reader, file, calls = write_json(tmp_path / "tasks/reader.py", 1), write_json(tmp_path / "list.json", [1]), []
    write_json(tmp_path / "media/sources.py", 1)

    def parse(path, times):
        calls.append(path)
        return tuple(json.loads(path.read_text()) * times)

    def read(times=1):
        return parsed.parsed_once(parse, [file], times), len(calls)

    assert [read(), read(), read(times=2)] == [([1], 1), ([1], 1), ([1, 1], 2)]
    write_json(file, [2])
    assert [read(), read()] == [([2], 3), ([2], 3)]
    write_json(reader, 2)
    assert read() == ([2], 4)
    for memo in cache_folder("memo").iterdir():
        memo.write_bytes(memo.read_bytes()[:-3])
    assert [read(), read()] == [([2], 5), ([2], 5)]


def test_a_file_that_changes_while_it_is_parsed_is_not_remembered(tmp_path):
    file, changes = write_json(tmp_path / "list.json", "old"), ["new"]

    def parse(path):
        return json.loads((write_json(path, changes.pop()) if changes else path).read_text())

    assert parsed.parsed_once(parse, [file]) == "new"
    write_json(file, "old")
    assert parsed.parsed_once(parse, [file]) == "old"


def test_each_of_many_files_gets_its_own_hash(tmp_path, monkeypatch):
    monkeypatch.setattr(hashing, "_SETTLE_NS", 0)
    monkeypatch.setattr(hashing, "_MOST_AT_ONCE", 4)
    paths = [write_json(tmp_path / f"{number % 3}/{number // 3}", number) for number in range(70)]
    for count in (9, 50, 70, 70):
        some = random.Random(count).sample(paths, count)
        assert hashing.file_digests(some * 2) == {path: hashing.file_digest(path) for path in some}


def test_links_are_followed_and_dead_ones_are_no_files(tmp_path):
    picture(tmp_path / "elsewhere/deep/a.pgm", 0)
    (root := tmp_path / "data").mkdir()
    links = {"more": "../elsewhere", "b.pgm": "../elsewhere/deep/a.pgm", "dead.pgm": "gone", "loop.pgm": "loop.pgm"}
    for link, target in links.items():
        (root / link).symlink_to(target)
    index = MediaIndex([root], ["image"])
    found = [index.find([name]) for name in ("a", "b", "dead", "loop")]
    assert found == [root / "more/deep/a.pgm", root / "b.pgm", None, None]


def test_the_collector_is_left_as_it_was_found():
    with without_collecting():
        with without_collecting():
            assert not gc.isenabled()
        assert not gc.isenabled()
    assert gc.isenabled()
    gc.freeze()
    try:
        with without_collecting():
            pass
        assert gc.get_freeze_count() > 1000
    finally:
        gc.unfreeze()
