import json
import shutil

import av
import pytest
import torch
import transformers
from torch.nn.functional import normalize

import builders
import mmbench
from mmbench import UsageError, registry
from mmbench.engine.plan import make_plan
from mmbench.engine.request import Request
from mmbench.leaderboard.store import Store
from mmbench.storage.locations import database_path

pytestmark = pytest.mark.realdata


def read(task, data, **options):
    spec = registry.installed().task(task)
    return spec.load()(spec, spec.options(**options), data, None).corpus.splits


@pytest.mark.parametrize(
    ("task", "items", "texts"), [("didemo", 1003, 1003), ("vatex", 200, 2000), ("activitynet", 200, 200)]
)
def test_annotation_files_are_read_whole(shared, task, items, texts):
    test = read(task, shared / "data/retrieval_annotations")["test"]
    assert (len(test), sum(len(item.captions) for item in test)) == (items, texts)
    with pytest.raises(UsageError, match=f"{items:,} of {items:,} test items have missing"):
        make_plan(Request(["zero-shot"], task, shared / "data/retrieval_annotations", backbone="tiny"))


def test_both_msrvtt_layouts_give_the_same_queries(shared):
    gram, clip4clip = (read("msrvtt", shared / "data/msrvtt", annotations=place)["test"] for place in (None, "."))
    assert [(item.id, item.captions) for item in gram] == [(item.id, item.captions) for item in clip4clip]
    assert [sum("subtitle" in item.sources for item in items) for items in (gram, clip4clip)] == [762, 0]


def test_the_reencoded_copy_is_complete_but_marked(shared):
    protocol = make_plan(Request(["gram"], "msrvtt", shared / "data/msrvtt", backbone="tiny")).protocol
    assert protocol.n == 1000 and protocol.deviations == ["re-encoded clips: 298x224, not 320x240"]
    resplit = make_plan(Request(["gram"], "msrvtt", shared / "data/msrvtt/resplit", backbone="tiny")).protocol
    assert list(resplit.counts.values()) == [500, 500, 400, 100]


def test_zero_shot_ranks_equal_those_of_a_plain_transformers_script(shared):
    data = shared / "data/msrvtt"
    settings = {"task.frames": 2, "backbone.precision": "fp32"}
    (row,) = mmbench.evaluate("zero-shot", "msrvtt", data=data, settings=settings, limit=12)
    store = Store(database_path(None))
    (protocol,) = store.protocols()
    ids = [name.partition("#")[0] for name in protocol.examples["texts"].ids]
    caption = {r["video_id"]: r["desc"] for r in json.loads((data / "annotations/descs_ret_test.json").read_text())}
    name = row["conditions"]["backbone"]
    model, processor = transformers.AutoModel.from_pretrained(name), transformers.AutoProcessor.from_pretrained(name)
    clips = []
    with torch.no_grad():
        for clip in ids:
            with av.open(str(data / f"videos/{clip}.mp4")) as container:
                frames = [frame.to_image() for frame in container.decode(video=0)]
            half = (len(frames) + 1) // 2
            chosen = [frames[(half - 1) // 2], frames[half + (len(frames) - half - 1) // 2]]
            vectors = model.get_image_features(**processor(images=chosen, return_tensors="pt")).pooler_output
            clips.append(normalize(vectors, dim=1).mean(dim=0))
        tokens = processor(
            text=[caption[clip] for clip in ids], padding="max_length", max_length=64, return_tensors="pt"
        )
        scores = (
            normalize(model.get_text_features(**tokens).pooler_output, dim=1) @ normalize(torch.stack(clips), dim=1).T
        )
    (run,) = store.runs(store.entries(protocol)[0])
    assert run.scores["t2v_meanr"].values.tolist() == (scores >= scores.diagonal()[:, None]).sum(dim=1).tolist()
    assert row["metrics"]["t2v_r1"]["mean"] > 50 and row["partial"]


@pytest.mark.slow
def test_siglip_and_whisper_train_on_real_sound_with_a_silent_clip(shared, tmp_path):
    data = shared / "data/msrvtt_audio"
    records = json.loads((data / "annotations/descs_ret_test.json").read_text())
    records.sort(key=lambda record: record["video_id"] != "video9771")
    builders.write_json(tmp_path / "split/descs_ret_test.json", records[:6])
    builders.write_json(tmp_path / "split/descs_ret_train.json", records[6:14])
    settings = {"task.annotations": tmp_path / "split", "task.frames": 1, "task.epochs": 3}
    (row,) = mmbench.evaluate("gram", "msrvtt", data=data, seeds=[0], settings=settings)
    assert row["conditions"]["modalities"] == ["video", "audio", "subtitle"]
    assert row["conditions"]["encoders"]["audio"]["backbone"] == "openai/whisper-tiny"
    assert "1 of 6 test items have no audio; they stay, with it masked." in row["runs"][0]["notes"]
    losses = row["runs"][0]["training"]["loss"]
    assert losses[-1] < losses[0]


def test_audiocaps_sound_comes_from_wav_files_and_from_a_video(shared, models, tmp_path):
    arguments = {"data": shared / "data/audiocaps", "backbone": models["clap"]}
    with pytest.raises(UsageError, match="720 of 729 test items"):
        mmbench.evaluate("gram", "audiocaps", **arguments)
    (tmp_path / "lists").mkdir()
    shutil.copy(shared / "data/audiocaps/annotations/descs_ret_test.present.json", tmp_path / "lists")
    listed, official = (
        mmbench.evaluate("gram", "audiocaps", settings=settings, **arguments)[0]
        for settings in (
            {"task.annotations": tmp_path / "lists"},
            {"task.annotations": "test.csv", "task.missing": "skip"},
        )
    )
    assert listed["counts"] == {"queries": 70, "test items": 14} and listed["conditions"]["modalities"] == ["audio"]
    assert official["protocol"] == listed["protocol"]
