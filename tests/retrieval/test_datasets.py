"""The published datasets' layouts, on small generated folders."""

import json
import shutil

import pytest

import builders
import mmbench
from builders import clip, write_json
from mmbench import UsageError
from mmbench.engine.plan import make_plan
from mmbench.engine.request import Request


def plan(task, data, method="zero-shot", **settings):
    settings = {f"task.{key}": value for key, value in settings.items()}
    return make_plan(Request([method], task, data, backbone="tiny", settings=settings))


def contents(task, data, **settings):
    """Each split's items: their captions and the names of their files."""
    return {
        split: {
            item.id: (list(item.captions), {k: s.path.name if s.path else s.text for k, s in item.sources.items()})
            for item in items
        }
        for split, items in plan(task, data, **settings).task.corpus.splits.items()
    }


def files(name):
    return {"video": name, "audio": name}


@pytest.fixture
def folder(tmp_path):
    """The GRAM/VAST layout, with five training and three test clips."""
    root = tmp_path / "data"
    for number in (1, 2, 3, 4, 5, 10, 11, 12):
        clip(root / f"videos/video{number}.mp4", number, sound=number != 11)
    train = [{"video_id": f"video{n}", "desc": f"caption {k} of {n}"} for k in range(2) for n in range(1, 6)]
    test = [
        {"video_id": f"video{n}", "desc": [f"z {n}", f"a {n}"], "subtitle": " hi" * (n == 10)} for n in (10, 11, 12)
    ]
    write_json(root / "annotations/descs_ret_train.json", train)
    write_json(root / "annotations/descs_ret_test.json", test)
    return root


def test_gram_layout_groups_rows_and_matches_whole_stems(folder):
    found = contents("msrvtt", folder)
    assert found["train"]["video1"] == (["caption 0 of 1", "caption 1 of 1"], files("video1.mp4"))
    assert found["test"]["video10"] == (["z 10", "a 10"], files("video10.mp4") | {"subtitle": "hi"})
    assert contents("msrvtt", folder / "annotations") == found
    (folder / "videos/video1.mp4").unlink()
    with pytest.raises(UsageError, match="video1: video: no file"):
        plan("msrvtt", folder, "gram")


def test_another_datasets_sound_next_door_is_not_taken(folder):
    builders.wav(folder.parent / "audio/video10.wav", builders.tone())
    assert contents("msrvtt", folder)["test"]["video10"][1]["audio"] == "video10.mp4"


def test_validation_is_a_fixed_recorded_part_of_training(folder):
    first = plan("msrvtt", folder, "gram")
    assert first.protocol.counts == {"queries": 6, "test items": 3, "training items": 3, "validation items": 2}
    assert sorted(first.protocol.held_out) == sorted(item.id for item in first.task.splits["val"].items)
    path = folder / "annotations/descs_ret_train.json"
    write_json(path, json.loads(path.read_text())[::-1])
    assert plan("msrvtt", folder, "gram").protocol == first.protocol


def test_what_makes_another_protocol(folder, tmp_path):
    def key(data=folder, method="zero-shot", **settings):
        return plan("msrvtt", data, method, **settings).protocol.key

    same = [
        key(method="gram"),
        key(frames=2),
        key(modalities="video,audio"),
        key(shutil.copytree(folder, tmp_path / "m")),
    ]
    assert set(same) == {key()}
    others = [key(), key(epochs=3), key(captions="first"), key(gallery="audio-only-subset")]
    clip(folder / "videos/video12.mp4", 99)
    others.append(key())
    clip(folder / "videos/video2.mp4", 98)
    others.append(key())
    assert len(set(others)) == len(others)


def test_caption_and_gallery_rules(folder):
    assert sorted(plan("msrvtt", folder, captions="first").task.splits["test"].texts) == ["z 10", "z 11", "z 12"]
    assert sorted(plan("msrvtt", folder, gallery="audio-only-subset").protocol.examples["items"].ids) == [
        "video10",
        "video12",
    ]


def test_a_missing_or_undecodable_clip_stops_the_run_and_is_named(folder, cli, rows):
    (folder / "videos/video10.mp4").unlink()
    (folder / "videos/video12.mp4").write_bytes(b"\0" * 999)
    command = ["eval --method zero-shot --task msrvtt --backbone tiny --data", folder]
    message = cli(*command, code=2).stderr
    assert "video10: video: no file" in message and "cannot decode video12.mp4" in message and "video11" not in message
    skipped, masked = (rows(*command, f"--set task.missing={rule}")[0] for rule in ("skip", "mask"))
    assert (skipped["n"], masked["n"]) == (2, 6) and skipped["protocol"] != masked["protocol"]
    assert "2 test items without usable video" in masked["deviations"]


def test_damage_that_only_decoding_finds_is_named_too(folder, cli):
    path = folder / "videos/video11.mp4"
    content = bytearray(path.read_bytes())
    start, end = content.index(b"mdat") + 4, content.index(b"moov") - 4
    content[start:end] = b"\xff" * (end - start)
    path.write_bytes(content)
    assert "video11.mp4" in cli("eval --method zero-shot --task msrvtt --backbone tiny --data", folder, code=2).stderr


def test_a_folder_without_training_clips_runs_zero_shot_and_says_so(folder, cli):
    for number in range(1, 6):
        (folder / f"videos/video{number}.mp4").unlink()
    result = cli("ablate --method gram --task msrvtt --backbone tiny --json --data", folder)
    assert "Running zero-shot: none of the 5 training clips" in result.stderr
    assert "Left out: gram:dam needs training data" in result.stderr
    assert {(row["conditions"]["tuning"], len(row["seeds"])) for row in json.loads(result.stdout)} == {("zero-shot", 1)}


def test_an_item_in_two_splits_is_refused(folder):
    write_json(folder / "annotations/descs_ret_val.json", [{"video_id": "video12", "desc": "x"}])
    with pytest.raises(UsageError, match="both val and test: video12"):
        plan("msrvtt", folder)


def test_two_files_for_one_clip_are_refused(folder):
    shutil.copy(folder / "videos/video10.mp4", folder / "videos/video10.mkv")
    with pytest.raises(UsageError, match=r"video10\.mkv, .*video10\.mp4"):
        plan("msrvtt", folder)


def test_data_is_found_under_the_environment_variable(folder, monkeypatch):
    monkeypatch.setenv("MMBENCH_DATA", str(folder.rename(folder.with_name("msrvtt")).parent))
    assert plan("msrvtt", None).protocol.n == 6


def test_clip4clip_msrvtt(folder):
    shutil.rmtree(folder / "annotations")
    (folder / "MSRVTT_JSFUSION_test.csv").write_text('key,vid_key,video_id,sentence\nr0,m10,video10,"red, then blue"\n')
    (folder / "MSRVTT_train.9k.csv").write_text("video_id\nvideo1\nvideo2\nvideo3\nvideo4\n")
    sentences = [{"video_id": f"video{n}", "caption": f"text {n}"} for n in (1, 2, 3, 4, 10)]
    write_json(folder / "MSRVTT_data.json", {"videos": [], "sentences": sentences})
    found = contents("msrvtt", folder)
    assert found["test"] == {"video10": (["red, then blue"], files("video10.mp4"))}
    assert {name: item[0] for name, item in found["train"].items()} == {f"video{n}": [f"text {n}"] for n in range(1, 5)}


def test_clip4clip_didemo(tmp_path):
    clip(tmp_path / "videos/1@N0_a.avi.mp4")
    moments = [("1@N0_a.avi", "first"), ("other.mov", "unlisted"), ("1@N0_a.avi", "and second")]
    write_json(tmp_path / "test_data.json", [{"video": v, "description": d, "times": [[0, 1]]} for v, d in moments])
    (tmp_path / "test_list.txt").write_text("1@N0_a.avi\r\n\r\n")
    assert contents("didemo", tmp_path) == {"test": {"1@N0_a": (["first and second"], files("1@N0_a.avi.mp4"))}}
    assert plan("didemo", tmp_path).jobs[0].conditions.preprocessing["max_seconds"] == 31


def test_clip4clip_activitynet(tmp_path):
    clip(tmp_path / "videos/abc.mp4")
    write_json(tmp_path / "val_ids.json", ["v_abc"])
    entries = {name: {"duration": 1, "sentences": ["One.", " Two."]} for name in ("v_abc", "v_unlisted")}
    write_json(tmp_path / "val_1.json", entries)
    assert contents("activitynet", tmp_path) == {"test": {"v_abc": (["One. Two."], files("abc.mp4"))}}


def test_audiocaps_takes_sound_from_its_own_file_before_the_video(tmp_path):
    builders.wav(tmp_path / "audios/Yaa.wav", builders.tone())
    clip(tmp_path / "videos/-bb_0.000_10.000.mp4")
    (tmp_path / "test.csv").write_text(
        "audiocap_id,youtube_id,start_time,caption\n1,aa,30,hum\n2,-bb,0,tick\n3,aa,30,buzz\n"
    )
    assert contents("audiocaps", tmp_path)["test"] == {
        "aa_30.000_40.000": (["hum", "buzz"], {"audio": "Yaa.wav"}),
        "-bb_0.000_10.000": (["tick"], files("-bb_0.000_10.000.mp4")),
    }
    assert plan("audiocaps", tmp_path).protocol.main_metric == "t2a_r1"


def test_vggsound_ranks_every_class_for_each_clip(tmp_path):
    lines = [f'v{n},{n},"{("dog, barking", "rain")[n % 2]}",{"train" if n < 8 else "test"}' for n in range(11)]
    for number in range(11):
        builders.wav(tmp_path / f"audio/v{number}_{number:06d}.wav", builders.tone((300, 3000)[number % 2] + number))
    (tmp_path / "vggsound.csv").write_text("\n".join(lines))
    (tmp_path / "classes.txt").write_text("rain\nwind\n")
    settings = {"task.template": "the sound of {}", "task.epochs": 15, "task.select": "last"}
    texts = plan("vggsound", tmp_path, template="the sound of {}").task.splits["test"].texts
    assert sorted(texts) == [f"the sound of {name}" for name in ("dog, barking", "rain", "wind")]
    (row,) = mmbench.evaluate("gram:cosine", "vggsound", data=tmp_path, backbone="tiny", seeds=[0], settings=settings)
    assert {name: metric["mean"] for name, metric in row["metrics"].items()} == {"top1": 100, "top5": 100, "top10": 100}
    assert row["n"] == 3 and "3 classes, not 309" in row["deviations"]


def test_an_unaligned_encoder_needs_training(folder, models):
    settings = {"task.modalities": "video,audio", "backbone.audio": str(models["whisper"]), "task.epochs": 1}
    arguments = {"data": folder, "backbone": models["siglip"], "settings": settings, "seeds": [0]}
    with pytest.raises(UsageError, match="not aligned"):
        mmbench.evaluate("zero-shot", "msrvtt", **arguments)
    (row,) = mmbench.evaluate("gram", "msrvtt", **arguments)
    assert row["conditions"]["encoders"]["audio"]["backbone"] == "whisper"
    assert "t2v_r1_incomplete" in row["diagnostics"]
