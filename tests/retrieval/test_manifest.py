import json

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

import builders
import mmbench
from mmbench import UsageError
from mmbench.tasks.retrieval.manifest import read_manifest

CLEAN = 'id,caption,image,subtitle\n007,"red, round",a b/é.png,hi\n8,NA,b.png,\n007,again,a b/é.png,hi\n'


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "a b").mkdir()
    for name in ("a b/é.png", "b.png"):
        Image.new("RGB", (8, 8), (len(name), 0, 0)).save(tmp_path / name)
    return tmp_path


def read(folder, content, name="m.csv"):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_manifest(folder / name)


def test_rows_with_one_id_are_one_item(folder):
    corpus = read(folder, CLEAN)
    assert [(i.id, i.captions, sorted(i.sources)) for i in corpus.splits["test"]] == [
        ("007", ("red, round", "again"), ["image", "subtitle"]),
        ("8", ("NA",), ["image"]),
    ]


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";").replace("red;", "red,"),
        CLEAN.replace(",", "\t").replace("red\t", "red,"),
        CLEAN.replace(",", ", ").replace(",  ", ", "),
        CLEAN.replace("id,caption,image", " ID ,Caption,IMAGE"),
        "My pictures, 2027\n\n" + CLEAN.replace("\n8", "\n,,,\n\n8") + "\n\n",
        "Caption\n" + CLEAN,
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("a b/", "a b\\"),
        CLEAN.replace("red, round", "red,\u00a0 round"),
    ],
)
def test_a_table_as_people_save_it_reads_like_the_clean_one(folder, saved):
    assert read(folder, saved) == read(folder, CLEAN)


def test_unused_columns_and_composed_accents_change_no_item(folder):
    decomposed = read(folder, "caption,image,notes\ncafe\u0301,b.png,blurred\n")
    assert decomposed.splits == read(folder, "caption,image\ncaf\u00e9,b.png\n").splits
    assert decomposed.unused_columns == ["notes"]


def test_json_lines_read_like_the_table(folder):
    records = [
        {"ID": "007", "caption": ["red, round", "again"], "image": "a b/é.png", "subtitle": "hi"},
        {"ID": 8, "caption": "NA", "image": "b.png", "subtitle": float("nan")},
    ]
    assert read(folder, "\n\n".join(map(json.dumps, records)), "m.jsonl") == read(folder, CLEAN)
    assert read(folder, json.dumps(records), "m.json") == read(folder, CLEAN)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,image\n1,b.png\n", "no header row with the column .caption"),
        ("caption,notes\nx,y\n", "no column of media files"),
        ("caption,image\n", "has no rows"),
        ("image,caption\nb.png,red, round\n", "line 2: there are more cells"),
        ('image,caption\nb.png,"open\nb.png,next\n', "line 2: .*quote"),
        ("image,caption\nb.png,\n", "line 2: a text is empty"),
        ("image,caption,Image\nb.png,x,b.png\n", "'image' twice"),
        ("image,caption,split\nb.png,x,eval\n", "line 2: the split should be"),
        ("image,caption,split\nb.png,x,train\n", "no row whose split is test"),
        ("id,image,caption\n1,b.png,x\n1,a b/é.png,y\n", "line 3: 1 already has another image"),
        ("view,caption\nb.png,x\nc.wav,y\n", "mixes audio and image"),
        (CLEAN.encode("utf-16"), "Save it as UTF-8"),
    ],
)
def test_a_faulty_table_is_explained(folder, content, message):
    with pytest.raises(UsageError, match=message):
        read(folder, content)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=150)
@given(
    st.lists(st.sampled_from([*',;"\n\r\t\0~{}[]:', "b.png", "caption", "test", "é", "x" * 300, '"caption"', "null"])),
    st.sampled_from(
        [("m.csv", "caption,image\n"), ("m.csv", ""), ("m.jsonl", ""), ("m.jsonl", '{"image":"b.png","caption":')]
    ),
)
def test_any_text_gives_a_corpus_or_our_own_error(folder, pieces, start):
    try:
        corpus = read(folder, start[1] + "".join(pieces), start[0])
    except UsageError as error:
        assert start[0] in str(error)
    else:
        assert all(all(item.captions) for item in corpus.splits["test"])


def test_any_named_modalities_train_and_a_label_column_is_not_one_of_them(tmp_path):
    records = []
    for number in range(10):
        rng = np.random.default_rng(number)
        for name in ("image", "keys"):
            Image.fromarray(rng.integers(0, 256, (9, 9, 3), dtype=np.uint8)).save(tmp_path / f"{name}{number}.png")
        np.save(tmp_path / f"d{number}.npy", rng.random((9, 9)))
        builders.wav(tmp_path / f"{number}.wav", builders.tone(200 + 90 * number))
        record = {"depth": f"d{number}.npy" if number % 3 else None, "mic.left": f"{number}.wav", "label": f"n{number}"}
        record |= {"keys": f"keys{number}.png", "image": f"image{number}.png", "caption": f"n{number}"}
        records.append(record | {"split": "train" if number < 7 else "test"})
    builders.write_lines(tmp_path / "manifest.jsonl", records)

    def run(**chosen):
        chosen = {"task.epochs": 1} | {f"task.{key}": value for key, value in chosen.items()}
        return mmbench.evaluate("gram", "retrieval", data=tmp_path, backbone="tiny", seeds=[0], settings=chosen)[0]

    row = run()
    assert row["conditions"]["modalities"] == ["image", "keys", "mic.left", "depth"] and row["main_metric"] == "t2i_r1"
    assert run(modalities="text,label,depth")["conditions"]["modalities"] == ["depth", "label"]
    with pytest.raises(UsageError, match="Did you mean 'depth'"):
        run(modalities="dpeth")
    for path in tmp_path.glob("*.npy"):
        path.unlink()
    with pytest.raises(UsageError, match="depth: no file"):  # and not a silent run without depth
        run()


def test_one_file_in_training_and_test_is_refused(folder):
    splits = ["train"] * 4 + ["test"]
    (folder / "m.csv").write_text(
        "id,caption,image,split\n" + "".join(f"{n},c{n},b.png,{s}\n" for n, s in enumerate(splits))
    )
    with pytest.raises(UsageError, match="also trained on: 4"):
        mmbench.evaluate("gram", "retrieval", data=folder, backbone="tiny")
