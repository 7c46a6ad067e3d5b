"""Karpathy files, long texts, hub copies of pictures, and training sets from JSON Lines and shards."""

import json
import shutil
import tracemalloc
import zipfile

import datasets
import pytest
import torch
from torch.nn.functional import normalize

import caption_builders as build
import mmbench
from builders import write_json, write_lines
from mmbench import UsageError
from mmbench.backbones.encoding import encode_parts
from mmbench.backbones.reading import read_parts
from mmbench.backbones.tiny import TinyText
from mmbench.engine.plan import make_plan
from mmbench.engine.request import Request
from mmbench.media.sampling import Sampling
from mmbench.media.sources import Source
from mmbench.tasks.retrieval import stream
from mmbench.tasks.shards import find_shards
from picture_builders import picture


def plan(task, data, method="clip", **settings):
    return make_plan(Request([method], task, data, "tiny", settings={f"task.{k}": v for k, v in settings.items()}))


@pytest.fixture
def flickr(tmp_path):
    return build.karpathy(tmp_path / "flickr")


def edited(path, change):
    content = json.loads(path.read_text())
    change(content)
    write_json(path, content)


def test_karpathys_file_gives_five_queries_a_picture(flickr):
    protocol = plan("flickr8k", flickr).protocol
    assert list(protocol.counts.values()) == [20, 4, 6, 3] and protocol.main_metric == "t2i_r1"
    assert protocol.deviations[0] == "4 test items, not 1,000"
    edited(flickr / "dataset_flickr8k.json", lambda c: [c["images"].reverse(), c["images"][0]["sentences"].reverse()])
    assert plan("flickr8k", flickr).protocol.key == protocol.key


def test_coco_trains_on_restval_and_keeps_the_first_five_captions(tmp_path):
    splits = (("train", 2), ("restval", 3), ("val", 2), ("test", 2))
    root = build.karpathy(tmp_path / "coco", "coco", splits, "val2014", "COCO_val2014_{:012d}")
    edited(root / "dataset_coco.json", lambda c: c["images"][-1]["sentences"].append({"raw": "a sixth"}))
    found = plan("coco", root)
    assert list(found.protocol.counts.values()) == [10, 2, 5, 2] and "a sixth" not in found.task.splits["test"].texts
    assert any("1 pictures have more than 5 captions" in note for note in found.notes)
    for path in (root / "val2014").iterdir():  # as in the 2017 folders
        path.rename(path.with_name(path.name.rpartition("_")[2]))
    assert plan("coco", root).protocol.key == found.protocol.key


def test_a_missing_test_picture_is_named(flickr):
    (flickr / "images" / "112000000_a.jpg").unlink()
    with pytest.raises(UsageError, match="112000000_a: image: no file"):
        plan("flickr8k", flickr)


def test_urban1k_reads_the_same_from_its_folder_and_its_archive(tmp_path):
    root = tmp_path / "loose" / "Urban1k"
    for number in range(3):
        picture(root / "image" / f"{number}.jpg", number)
        (root / "caption").mkdir(exist_ok=True)
        (root / "caption" / f"{number}.txt").write_text(f"Street {number}.\nIt is long.")
    (tmp_path / "packed").mkdir()
    with zipfile.ZipFile(tmp_path / "packed" / "Urban1k.zip", "w") as archive:
        for path in root.rglob("*.*"):
            archive.write(path, path.relative_to(root.parent))
    plans = [plan("urban1k", place, "zero-shot") for place in (root, root.parent, tmp_path / "packed")]
    assert len({each.protocol.key for each in plans}) == 1
    assert sorted(plans[0].task.splits["test"].texts) == [f"Street {number}. It is long." for number in range(3)]


def test_docci_leaves_out_its_qualitative_splits(tmp_path):
    splits = ["train"] * 5 + ["test", "test", "qual_dev"]
    rows = [
        {"split": s, "image_file": picture(tmp_path / "images" / f"{s}_{n}.jpg").name, "description": f"d {n}"}
        for n, s in enumerate(splits)
    ]
    write_lines(tmp_path / "docci_descriptions.jsonlines", rows)
    assert list(plan("docci", tmp_path).protocol.counts.values()) == [2, 2, 3, 2]
    with pytest.raises(UsageError, match="no hub copy"):
        plan("docci", None)


def test_a_long_text_is_cut_or_else_the_mean_of_pieces_that_lose_no_word(tmp_path):
    tower, sentences = TinyText(), [" ".join(f"w{s}x{w}" for w in range(40)) + "." for s in range(3)]
    source = Source("text", " ".join(sentences))
    assert [part.truncated for part in read_parts(tower, source, Sampling())] == [True]
    pieces = read_parts(tower, source, Sampling(long_texts="mean"))
    alone = encode_parts(tower, [[tower.prepare(text)] for text in sentences], 0, torch.device("cpu")).pooled
    torch.testing.assert_close(
        encode_parts(tower, [pieces], 0, torch.device("cpu")).pooled, normalize(alone.mean(0)[None])
    )
    endless = read_parts(tower, Source("text", "word " * 300 + "end"), Sampling(long_texts="mean"))
    assert sum(part.length for part in endless) == 301
    data = build.caption_file(tmp_path, {"test": 2}, kinds=None, caption=source.text)
    cut, mean = (
        mmbench.evaluate("zero-shot", "retrieval", data=data, backbone="tiny", settings={"task.long_texts": how})[0]
        for how in ("cut", "mean")
    )
    assert (cut["diagnostics"]["truncated_captions"], mean["diagnostics"]["truncated_captions"]) == (1, 0)


@pytest.mark.parametrize("layout", ["rows", "text-to-image", "image-to-text", "shards"])
def test_hub_copies_of_pictures(tmp_path, monkeypatch, layout):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "datasets-cache")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    files = [picture(tmp_path / f"{number}.jpg", number).read_bytes() for number in range(3)]
    texts, root = [[f"picture {n} said {k}" for k in range(2)] for n in range(3)], tmp_path / "copy"

    def table(name, **columns):
        found = datasets.Dataset.from_dict(columns)
        (root / name).mkdir(parents=True)
        (found.cast_column("image", datasets.Image()) if "image" in columns else found).to_parquet(
            root / name / "test.parquet"
        )

    images = [{"bytes": content, "path": None} for content in files]
    if layout == "shards":
        members = {
            f"s{n}.{end}": own
            for n in range(3)
            for end, own in (("webp", files[n]), ("txt", "\n".join(texts[n]).encode()))
        }
        build.tar(root / "test" / "0.tar", members)
    elif layout == "rows":
        table("data", image=images, answer=texts)
    else:
        sides = ("corpus", "queries") if layout == "text-to-image" else ("queries", "corpus")
        table(sides[0], id=["i0", "i1", "i2"], image=images, text=[None] * 3)
        table(sides[1], id=[f"t{n}" for n in range(6)], text=[text for own in texts for text in own], image=[None] * 6)
        links = {sides[0]: [f"i{n // 2}" for n in range(6)], sides[1]: [f"t{n}" for n in range(6)]}
        table("qrels", **{"query-id": links["queries"], "corpus-id": links["corpus"], "score": [1] * 6})
        configs = [f"- config_name: {c}\n  data_files:\n  - split: test\n    path: {c}/*\n" for c in (*sides, "qrels")]
        (root / "README.md").write_text(f"---\nconfigs:\n{''.join(configs)}---\n")
    items = plan("flickr30k", root, "zero-shot").task.splits["test"].items
    assert {item.sources["image"].path.read_bytes(): list(item.captions) for item in items} == dict(
        zip(files, texts, strict=True)
    )


def test_a_caption_file_replaces_the_training_split(flickr, tmp_path):
    own = build.caption_file(tmp_path / "own", {None: 8}, kinds=None)
    found = plan("flickr8k", flickr, "holistic", train=own)
    assert (
        list(found.protocol.counts.values()) == [20, 4, 8, 3] and "other training data" in found.protocol.deviations[-1]
    )
    train = found.task.splits["train"]
    assert sorted([train.texts[row] for row in slots] for slots in train.slots) == list(map(build.captions, range(8)))
    shutil.move(tmp_path / "own", tmp_path / "moved")
    assert plan("flickr8k", flickr, "holistic", train=tmp_path / "moved" / own.name).jobs == found.jobs


@pytest.mark.parametrize(
    ("old", "new", "kinds", "message"),
    [
        (', "word 3"', "", None, "line 4: it has 2 captions, but the first has 3"),
        (', "word 3"', "", build.KINDS, "line 4: there are 2 captions for the kinds"),
        ('"word 3"', '" "', None, "line 4: a text is empty"),
        (
            '"word 3"], "kinds": ["name", "look"',
            '"word 3"], "kinds": ["look", "name"',
            build.KINDS,
            "line 4: it has the kinds",
        ),
        ("3.png", "absent.png", None, "no file pictures/absent.png"),
    ],
)
def test_a_row_that_would_shift_the_kinds_is_refused(flickr, tmp_path, old, new, kinds, message):
    own = build.caption_file(tmp_path / "own", {None: 5}, kinds=kinds)
    own.write_text(own.read_text().replace(old, new))
    with pytest.raises(UsageError, match=message):
        plan("flickr8k", flickr, train=own)


@pytest.mark.parametrize(("stem", "split"), [("112000000_a", "test"), ("107000000_a", "val")])
@pytest.mark.parametrize("form", ["copy", "re-encoded", "shard"])
def test_training_on_a_test_or_validation_picture_is_refused(flickr, tmp_path, stem, split, form):
    own, original = build.caption_file(tmp_path / "own", {None: 5}), (flickr / "images" / f"{stem}.jpg").read_bytes()
    if form == "copy":
        (own.parent / "pictures" / "3.png").write_bytes(original)
    elif form == "re-encoded":
        own = write_lines(
            own,
            [json.loads(line) | {"id": f"{stem[:9]}{'0' * n}"} for n, line in enumerate(own.read_text().splitlines())],
        )
    else:
        own = build.tar(tmp_path / "0.tar", build.shard_members(tmp_path, range(4)) | {"0002.JPG": original})
    with pytest.raises(UsageError, match=f"holds 1 of the {split} pictures: {stem}"):
        plan("flickr8k", flickr, train=own)


def test_a_stream_gives_every_sample_once_in_an_order_that_the_seed_decides(tmp_path):
    found = stream.Stream(find_shards(build.shards(tmp_path)), "image", False)
    orders = [[item.captions for item in found.shuffled(seed)] for seed in (0, 0, 1)]
    assert orders[0] == orders[1] != orders[2] and found.count == 24 and found.kinds.names == tuple(build.KINDS)
    assert sorted(orders[0]) == sorted(orders[2]) == sorted(tuple(build.captions(n)) for n in range(24))
    held = {item.captions for item in found.hold_out(4)}
    assert {item.captions for item in found.shuffled(0)} == set(orders[0]) - held and found.count == 20


def test_a_stream_does_not_hold_its_pictures_in_memory(tmp_path, monkeypatch):
    content = picture(tmp_path / "one.png").read_bytes()
    for shard in range(4):
        pictures = {f"{n}.png": content + f"{shard} {n}".encode() * 10_000 for n in range(300)}
        build.tar(
            tmp_path / f"{shard}.tar",
            {k: v for n, own in enumerate(pictures.items()) for k, v in (own, (f"{n}.txt", b"t"))},
        )
    monkeypatch.setattr(stream, "_MOST_BUFFERED", 100)
    found = stream.Stream(find_shards(tmp_path), "image", False)
    next(found.shuffled(0))  # so that imports are not counted
    tracemalloc.start()
    total = sum(len(item.sources["image"].data) for item in found.shuffled(0))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert total > 50e6 and peak < total / 4


@pytest.mark.parametrize(("method", "tuning"), [("holistic", "full"), ("holistic", "heads"), ("gram", "heads")])
def test_methods_train_from_shards_and_hold_some_out(tmp_path, method, tuning):
    data, source = build.caption_file(tmp_path / "own", {"test": 4}, start=50), build.shards(tmp_path / "shards")
    settings = {"task.train": source / "*.tar", "task.epochs": 3, "task.batch_size": 8, "method.tuning": tuning}
    (row,) = mmbench.evaluate(
        method, "retrieval", data=data, backbone="tiny", seeds=[0], settings=settings | {"task.views": 1}
    )
    training = row["runs"][0]["training"]
    assert list(row["counts"].values()) == [12, 4, 22, 2] and training["steps"] == 9
    assert training["loss"][-1] < training["loss"][0]


def test_broken_samples_stop_the_run_unless_they_are_skipped(flickr, tmp_path):
    members = build.shard_members(tmp_path, range(8))
    members["0002.JPG"] = members["0002.JPG"][:400]
    del members["0005.json"], members["0007.png"]
    shard = build.tar(tmp_path / "0.tar", members)
    with pytest.raises(
        UsageError, match=r"(?s)3 training samples.*0002.*0005: it has no caption.*0007 should have one"
    ):
        plan("flickr8k", flickr, train=shard)
    skipping = plan("flickr8k", flickr, train=shard, missing="skip")
    assert skipping.protocol.counts["training items"] == len(list(skipping.task.stream.shuffled(0))) == 5


@pytest.mark.parametrize("damage", ["in a member", "between members", "a header", "scattered", "range"])
def test_a_damaged_shard_never_just_ends_early(flickr, tmp_path, damage):
    members = {
        f"{n}.{end}": own
        for n in range(4)
        for end, own in (("png", picture(tmp_path / f"{n}.png").read_bytes()), ("txt", b"t"))
    }
    shard = build.tar(
        tmp_path / "0.tar", dict(sorted(members.items(), key=lambda m: m[0][-3:])) if damage == "scattered" else members
    )
    content = shard.read_bytes()
    start = content.index(b"2.png")
    cuts = {
        "in a member": content[: start + 700],
        "between members": content[:start],
        "a header": content.replace(b"2.png", b"2.pnx"),
    }
    shard.write_bytes(cuts.get(damage, content))
    with pytest.raises(UsageError, match=r"Cannot read the shard|not together|1\.tar does not exist"):
        plan("flickr8k", flickr, train=tmp_path / "{0..1}.tar" if damage == "range" else shard)


@pytest.mark.realdata
def test_the_real_flickr8k_sample_is_read_whole(shared):
    assert list(plan("flickr8k", shared / "data/flickr8k").protocol.counts.values()) == [2500, 500, 500, 100]
