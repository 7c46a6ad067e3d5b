import json

import pytest

import box_builders as build
import mmbench
from builders import write_json
from caption_builders import chat_server, completion


@pytest.fixture(autouse=True)
def direct(monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")


def talker(phrases):
    """A server that sharpens every label to `brick`, and describes the boxes with `phrases` in turn."""
    turns = iter(phrases)

    def reply(number, prompt):
        if prompt.startswith("Translate"):
            return completion(f"翻译 {prompt.splitlines()[-1]}")
        return completion(*next(turns)) if prompt.startswith("Describe") else completion("The block is a Brick.")

    return reply


@pytest.fixture
def describe(cli, tmp_path):
    def run(source, server, *words, code=0):
        command = "--model vlm --concurrency 1 --json --server", server.url
        result = cli("describe-boxes", source, tmp_path / "out" / "o.json", *command, *words, code=code)
        return (
            result.stderr
            if code
            else (json.loads(result.stdout), json.loads((tmp_path / "out" / "o.json").read_text()))
        )

    return run


def test_the_papers_steps_sharpen_describe_filter_and_translate(describe, tmp_path):
    source = build.detections(tmp_path / "in", [50, 51, 52])
    phrases = [["A red brick, on grass."]] * 2 + [["a brick"], ["a brick next to it"], ["a long brick that", "length"]]
    with chat_server(talker([*phrases, ["A man's brick with moss on it. It is new."]])) as server:
        report, content = describe(source, server, "--view whole --translate zh")
        assert describe(source, server, "--view whole --translate zh") == (report | {"new_answers": 0}, content)
    assert (
        len(server.asked) == 14
        and 'Describe the "brick" in the box with the corners [51, 61, 339, 427]' in server.asked[1][2]
    )
    captions = [each.get("caption") for each in content["annotations"]]
    assert captions == ["a red brick on grass"] * 2 + [None] * 3 + ["a man's brick with moss on it"]
    assert content["annotations"][0]["caption_zh"] == "翻译 a red brick on grass" and content["info"][
        "generated_by"
    ] == ["vlm"]
    assert [each["bbox"] for each in content["annotations"]] == [
        each["bbox"] for each in json.loads(source.read_text())["annotations"]
    ]
    assert report["filtered"] == {"short": 1, "pronoun": 1, "unfinished": 1} and report["ambiguous_share"] == 50
    assert [(each["expression"], each["boxes"]) for each in report["ambiguous"]] == [
        ("a red brick on grass", 2),
        ("block", 2),
    ]


def test_crops_differ_by_box_and_alike_objects_are_placed(describe, tmp_path):
    with chat_server(talker([["The picture shows a red brick."], ["The image shows an old brick."]])) as server:
        report, content = describe(build.detections(tmp_path / "in", [50]), server)
    assert [each["caption"] for each in content["annotations"]] == [
        "a red brick at the top",
        "an old brick at the bottom",
    ]
    assert len({seen for _, seen, _ in server.asked}) == 2 and not report["ambiguous"]


def test_a_tiny_box_keeps_its_label_and_another_model_may_sharpen(describe, tmp_path):
    source = build.detections(tmp_path / "in", [50])
    content = json.loads(source.read_text())
    content["annotations"][0]["bbox"] = [5, 5, 1, 1]
    with chat_server(talker([["a very red thing"]] * 2)) as server:
        _, content = describe(write_json(source, content), server, "--sharpen-model small")
    assert [model for model, _, _ in server.asked] == ["small", "vlm", "vlm"]
    assert [each["label"] for each in content["annotations"]] == ["block", "brick"]


def test_broken_input_is_named_before_anything_is_asked(describe, tmp_path):
    source = build.detections(tmp_path / "in", [50, 51])
    (tmp_path / "in" / "images" / build.file_name(51)).write_text("broken")
    with chat_server(talker([["a very red thing"]] * 2)) as server:
        assert build.file_name(51) in describe(source, server, code=2) and not server.asked
        report, content = describe(source, server, "--skip-failed")
    assert len(content["annotations"]) == 2 and len(report["failed"]) == 1


def test_a_local_models_expressions_train_mach_jepa_and_are_marked(cli, captioners, refcoco, tmp_path):
    source = build.mdetr(tmp_path / "in", sizes={"train": 5}, start=50) / "annotations" / "finetune_refcoco_train.json"
    output = tmp_path / "elsewhere" / "deep" / "o.json"
    cli("describe-boxes", source, output, "--max-tokens 5 --min-words 1 --model", captioners["idefics3"])
    assert "thing 5" not in output.read_text()  # no earlier caption is passed off as generated
    settings = {"task.train": output, "task.epochs": 1}
    (row,) = mmbench.evaluate("mach-jepa", "refcoco", data=refcoco, backbone="tiny", seeds=[0], settings=settings)
    assert row["counts"]["training pictures"] == 3 and "model-generated, by idefics3" in row["deviations"][-1]
