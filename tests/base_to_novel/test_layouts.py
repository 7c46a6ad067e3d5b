import io
import json
import shutil
import tarfile
import unicodedata

import datasets
import pytest

import picture_builders as build
from builders import write_json
from mmbench import UsageError
from mmbench.tasks.base_to_novel.catalogue import IMAGENET_VARIANTS, STANDARD

EUROSAT = STANDARD["eurosat"]


def classes(pictures):
    return sorted({(picture.label, pictures.names[picture.label]) for picture in pictures.pictures})


@pytest.mark.parametrize("name", STANDARD)
def test_each_standard_set_is_read_and_halved_with_the_odd_class_in_base(tmp_path, monkeypatch, name):
    folder = build.coop(tmp_path, STANDARD[name], ["sea_lion", "bee", "Cat", "dog", "ant"])
    plan = build.plan(name, folder)
    assert classes(plan.task.train) == classes(plan.task.tests["base"]) == [(0, "sea lion"), (1, "bee"), (2, "Cat")]
    assert classes(plan.task.tests["novel"]) == [(0, "dog"), (1, "ant")] and plan.protocol.n == 15
    assert (
        plan.task.tests["novel"].template == STANDARD[name].template
        and "5 classes and 15" in plan.protocol.deviations[0]
    )
    monkeypatch.setenv("MMBENCH_DATA", str(tmp_path))
    assert build.plan(name, None).protocol.key == build.plan(name, tmp_path).protocol.key == plan.protocol.key


@pytest.mark.parametrize("name", STANDARD)
def test_a_missing_split_file_is_an_error(tmp_path, cli, name):
    folder = build.coop(tmp_path, STANDARD[name], sizes=dict.fromkeys(build.SIZES, 1))
    missing = STANDARD[name].split_file or {"imagenet": "classnames.txt"}.get(name, "images_variant_test.txt")
    (folder / missing).unlink()
    assert f"{missing} is missing" in cli(f"eval --method zero-shot --task {name} --data", folder, code=2).stderr


def test_a_split_file_saved_otherwise_gives_the_same_protocol_and_shots(tmp_path):
    path = build.coop(tmp_path, EUROSAT, ["crème", *build.NAMES]) / EUROSAT.split_file
    clean, content = build.plan("eurosat", path.parent, shots=2), json.loads(path.read_text())
    other = {
        key.replace("val", "validation").title(): [
            [file.replace("/", "\\"), str(10 * label), unicodedata.normalize("NFD", f" {name}")]
            for file, label, name in rows[::-1]
        ]
        for key, rows in content.items()
    }
    path.write_text(json.dumps(other, indent=1), encoding="utf-8-sig", newline="\r\n")
    again = build.plan("eurosat", path.parent, shots=2)
    assert again.protocol == clean.protocol and again.task.shots(1) == clean.task.shots(1)


def test_faults_in_a_split_file_are_named(tmp_path):
    path = build.coop(tmp_path, EUROSAT) / EUROSAT.split_file
    content = json.loads(path.read_text())
    for change, message in [
        ({"test": None}, "must have train, val and test"),
        ({"test": [["a.jpg", 0]]}, "test entry 1: expected"),
        ({"test": [["f9/test0.jpg", 0, "wasp"]]}, "calls label 0 both 'ant' and 'wasp'"),
        ({"test": content["test"] + content["train"][:1]}, "listed twice.*f9/train0.jpg"),
        ({"test": content["test"][:9]}, "no test image for novel"),
        ({"train": content["train"][5:]}, "no training image: ant"),
        (
            {"train": [*content["train"], ["gone.jpg", 0, "ant"]]},
            r"1 of 16 train images are missing or broken:\n.*gone",
        ),
        *(
            ({"train": [*content["train"], [name, 0, "ant"]]}, "1 of 16 train images are missing.*\n.*no such file")
            for name in ("f9", "f9/train0.jpg/below.jpg", "nul\0.jpg", "long" * 100)
        ),
    ]:
        write_json(path, content | change)
        with pytest.raises(UsageError, match=message):
            build.plan("eurosat", path.parent)
    write_json(path, content)
    (path.parent / "2750/f5/test1.jpg").write_text("not a picture")
    with pytest.raises(UsageError, match="1 of 6 novel images are missing or broken"):
        build.plan("eurosat", path.parent)
    (path.parent / "2750/f5/test0.jpg").unlink()
    with pytest.raises(UsageError, match=r"2 of 6 novel images .*\n.*test0.jpg: there is no such file\n.*test1.jpg"):
        build.plan("eurosat", path.parent)


def test_shots_depend_on_the_seed_alone_and_validation_never_overlaps_them(tmp_path):
    folder = build.coop(tmp_path, STANDARD["imagenet"], sizes={"train": 12, "test": 1})
    few, more = (
        build.plan("imagenet", folder, method=method, shots=n).task for method, n in (("gapl", 2), ("coop", 6))
    )
    (train, validation), (larger, checking) = few.shots(1), more.shots(1)
    assert [len(each.pictures) for each in (train, validation, larger, checking)] == [6, 6, 18, 12]
    assert set(train.pictures) < set(larger.pictures) and not set(larger.pictures) & set(checking.pictures)
    assert all(picture.id.startswith("train/") for picture in checking.pictures) and few.shots(2)[0] != train
    everything = build.plan("imagenet", folder, shots=16)
    assert len(everything.task.shots(1)[0].pictures) == 36 and "ant (12), bee (12), cat (12)" in everything.notes[0]


def test_imagenets_variants_are_scored_among_their_own_classes(tmp_path):
    names = [f"class {letter}" for letter in "abcdefghijkl"]
    source, wnids = build.coop(tmp_path, STANDARD["imagenet"], names), [f"n{label:08d}" for label in range(12)]
    folders = {
        "imagenet-v2": map(str, range(12)),
        "imagenet-sketch": wnids,
        "imagenet-a": wnids[3:5],
        "imagenet-r": wnids[::5],
    }
    for name, own in folders.items():
        build.class_folders(tmp_path / IMAGENET_VARIANTS[name].folder / IMAGENET_VARIANTS[name].images, own, 1)
    (tmp_path / "imagenet-adversarial/imagenet-a/README.txt").write_text("as in the download")
    tests = build.plan("imagenet", source, protocol="domains").task.tests
    assert list(tests) == ["source", "imagenet-a", "imagenet-r", "imagenet-sketch", "imagenet-v2"]
    assert (tests["imagenet-r"].names, tests["imagenet-r"].trained) == (names[::5], [0, 5, 10])
    assert all(picture.label == int(picture.id.split("/")[0]) for picture in tests["imagenet-v2"].pictures)


def test_cross_dataset_finds_the_other_ten_beside_the_source_with_their_templates(tmp_path):
    for name, record in STANDARD.items():
        build.coop(tmp_path, record, [f"{name} {animal}" for animal in build.NAMES], dict.fromkeys(build.SIZES, 1))
    plan = build.plan("imagenet", tmp_path / "imagenet", protocol="cross-dataset")
    assert len(plan.task.train.names) == 5 and set(plan.task.tests) == {"source", *STANDARD} - {"imagenet"}
    assert (plan.task.tests["dtd"].template, plan.task.tests["dtd"].trained) == ("{} texture.", None)
    assert len(plan.protocol.examples["all"].ids) == 50 and plan.protocol.main_metric == "accuracy"
    for targets, message in {
        "eurosta": "Did you mean 'eurosat'",
        "mine=absent": "does not exist",
        "dtd,dtd": "of its own",
    }.items():
        with pytest.raises(UsageError, match=message):
            build.plan("imagenet", tmp_path / "imagenet", targets=targets)


def test_class_folders_need_no_split_file(tmp_path):
    root = build.class_folders(tmp_path / "own", count=10)
    plan = build.plan("image-folder", root, protocol="few-shot")
    assert [len(each) for each in map(plan.task.source.splits.get, ("train", "val", "test"))] == [25, 10, 15]
    for clutter in (".DS_Store", "ant/._0.png", "ant/Thumbs.db", "__MACOSX/ant/0.png", "ant/notes.txt", "README.md"):
        (root / clutter).parent.mkdir(parents=True, exist_ok=True)
        (root / clutter).write_text("clutter")
    assert (
        build.plan("image-folder", shutil.copytree(root, tmp_path / "moved é"), protocol="few-shot").protocol
        == plan.protocol
    )
    for stray, message in {
        "ant/x.HEIC": "not pictures in a known format: ant/x.HEIC",
        "x.png": "in no class folder",
    }.items():
        (root / stray).write_text("")
        with pytest.raises(UsageError, match=message):
            build.plan("image-folder", root)
        (root / stray).unlink()


def test_split_folders_may_be_spelt_otherwise_and_validation_stands_in_for_a_missing_test(tmp_path):
    build.class_folders(tmp_path / "own/Training", ["sea_lion", "Bee", "cat", "dog"])
    build.class_folders(tmp_path / "own/valid", ["Sea Lion", "bee", "cat", "dog"], 2, "JPG")
    plan = build.plan("image-folder", tmp_path / "own", shots=2)
    assert [name.lower() for name in plan.task.source.names] == [
        "bee",
        "cat",
        "dog",
        "sea lion",
    ] and plan.protocol.n == 8
    assert all(picture.id.startswith("Training") for each in plan.task.shots(0) for picture in each.pictures)
    with pytest.raises(UsageError, match=r"3 classes are too few.*few-shot"):
        build.plan("image-folder", build.image_folder(tmp_path / "three", build.NAMES[:3]))


def test_pacs_trains_on_one_domain_and_tests_the_others_whole(tmp_path):
    for domain in ("art_painting", "cartoon", "photo", "sketch"):
        build.class_folders(tmp_path / "pacs" / domain, count=5)
    plan = build.plan("pacs", tmp_path / "pacs")
    assert {name: len(each.pictures) for name, each in plan.task.tests.items()} == dict.fromkeys(
        ["art_painting", "cartoon", "sketch"], 25
    )
    assert {picture.root.name for each in plan.task.shots(0) for picture in each.pictures} == {"photo"}
    assert "photo" in build.plan("pacs", tmp_path / "pacs", source="sketch").task.tests
    with pytest.raises(UsageError, match="also trained on"):
        build.plan("pacs", tmp_path / "pacs", targets="photo")


@pytest.mark.parametrize(
    ("name", "label", "test"),
    [("eurosat", "label", "test"), ("food101", "label", "validation"), ("fgvc-aircraft", "variant", "test")],
)
def test_a_hub_copy_is_a_protocol_of_its_own_in_its_own_class_order(tmp_path, monkeypatch, name, label, test):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "datasets-cache")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    features = datasets.Features({"image": datasets.Image(), label: datasets.ClassLabel(names=build.NAMES[::-1])})
    for split in ("train", test):
        pictures = [{"bytes": build.picture(tmp_path / split / f"{n}.png", n % 5).read_bytes()} for n in range(10)]
        table = datasets.Dataset.from_dict({"image": pictures, label: [n % 5 for n in range(10)]}, features)
        table.to_parquet(tmp_path / f"copy/data/{split}-00000-of-00001.parquet")
    plan = build.plan(name, None, hub=tmp_path / "copy")
    assert plan.task.train.names == ["eel", "dog", "cat"] and plan.task.train.template == STANDARD[name].template
    assert "is a hub copy" in plan.protocol.deviations[0] and plan.protocol.identity["suite"]["hub"]
    found = {picture.path.read_bytes() for picture in plan.task.tests["novel"].pictures if picture.label == 1}
    assert found == {(tmp_path / test / f"{n}.png").read_bytes() for n in (4, 9)}
    assert build.plan(name, tmp_path / "copy").protocol == plan.protocol


def test_webdataset_copies_are_matched_to_imagenet_by_name(tmp_path):
    def copy(folder, names, splits):
        for split in splits:
            (folder / split).mkdir(parents=True)
            with tarfile.open(folder / split / "0.tar", "w") as shard:
                for number in range(2 * len(names)):
                    shard.add(build.picture(tmp_path / folder.name / split / f"s{number}.webp"), f"s{number}.webp")
                    (info := tarfile.TarInfo(f"s{number}.cls")).size = 1
                    shard.addfile(info, io.BytesIO(str(number % len(names)).encode()))
        (folder / "classnames.txt").write_text("\n".join(names))
        return folder

    source, target = (
        copy(tmp_path / "hub/1k", build.NAMES, ["train", "test"]),
        copy(tmp_path / "hub/a", ["dog", "bee"], ["test"]),
    )
    tests = build.plan("imagenet", source, targets=f"imagenet-a={target}").task.tests
    assert (tests["imagenet-a"].trained, len(tests["imagenet-a"].pictures), len(tests["source"].pictures)) == (
        [3, 1],
        4,
        10,
    )
