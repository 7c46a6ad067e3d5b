import json
import subprocess
import sys
import time

import pytest

import caption_builders as build
import mmbench_holistic
from builders import write_lines
from caption_builders import chat_server, completion
from mmbench.generation import served
from mmbench.pipelines import Answer, read_shard
from mmbench_holistic.captioning.kinds import KINDS
from picture_builders import picture

KEY = "sk-not-for-logs"


@pytest.fixture(autouse=True)
def brisk(monkeypatch):
    monkeypatch.setattr(served, "_FIRST_WAIT", 0.001)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")


@pytest.fixture
def folder(tmp_path):
    for number in range(6):
        picture(tmp_path / "my pictures" / "sub" / f"é{number}.png", number)
    return tmp_path / "my pictures"


@pytest.fixture
def run(cli, tmp_path):
    def caption(source, server, *words, code=0, output=tmp_path / "out.jsonl"):
        return cli("caption", source, output, "--model vlm --backbone none --server", server.url, *words, code=code)

    return caption


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_a_local_model_writes_captions_that_train_and_are_marked(cli, rows, captioners, tmp_path):
    data, output = build.karpathy(tmp_path / "flickr"), tmp_path / "out.jsonl"
    report = rows("caption", data, output, "--max-tokens 6 --backbone tiny --model", captioners["idefics3"])
    written = lines(output)
    assert [row["caption"][0] for row in written] == [f"photo {number} seen 0" for number in range(100, 106)]
    assert written[0]["kinds"] == ["original", *KINDS] == list(report["kinds"])
    assert written[0]["generated_by"] == [None] + ["idefics3"] * 5 and report["new_answers"] == 30
    assert report["kinds"]["style"]["cosine"]["style"] == pytest.approx(1) and report["kinds"]["details"]["unfinished"]
    command = "eval --method holistic --task flickr8k --backbone tiny --seeds 0 --set task.epochs=1 --data"
    shown = cli(command, data, f"--set task.train={output}").stdout
    assert "train captions are model-generated, by idefics3" in shown and "main-object" in shown


def test_the_server_gets_each_question_once_within_its_concurrency(run, folder, tmp_path, monkeypatch):
    monkeypatch.setenv("MMBENCH_API_KEY", f" {KEY}\n")
    with chat_server(delay=0.02) as server:
        run(folder, server, "--concurrency 3")
        first = (tmp_path / "out.jsonl").read_bytes()
        assert "0 new answers" in run(folder, server).stderr
    assert len(server.asked) == len(set(server.asked)) == 30 and 1 < server.most_busy <= 3
    assert server.keys == {f"Bearer {KEY}"} and (tmp_path / "out.jsonl").read_bytes() == first
    written = lines(tmp_path / "out.jsonl")
    assert [row["image"] for row in written] == [f"my pictures/sub/é{number}.png" for number in range(6)]
    # A row's captions are all about one picture, and no two rows share it.
    assert sorted(len({text.split()[2] for text in row["caption"]}) for row in written) == [1] * 6
    assert len({row["caption"][0] for row in written}) == 6 and written[0]["kinds"] == list(KINDS)


def test_another_services_key_is_never_sent(run, folder, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with chat_server() as server:
        run(folder, server, "--limit 1")
    assert server.keys == {None}


def test_passing_failures_and_time_outs_are_tried_again(run, folder, tmp_path):
    def reply(number, prompt):
        time.sleep(1.5 * (number == 3))
        return {1: (429, "slow down"), 2: (503, "busy")}.get(number)

    with chat_server(reply) as server:
        run(folder, server, "--limit 1 --timeout 0.5")
    assert len(server.asked) == 8 and len(set(server.asked[:4])) == 1 and len(lines(tmp_path / "out.jsonl")) == 1


@pytest.mark.parametrize(
    ("status", "code", "requests", "message"),
    [(401, 2, 1, "refused"), (307, 2, 1, "status 307"), (500, 1, 3, "failed 3 times"), (200, 2, 1, "chat completion")],
)
def test_a_failing_server_stops_the_job_and_no_message_holds_the_key(
    run, folder, tmp_path, monkeypatch, status, code, requests, message
):
    monkeypatch.setenv("MMBENCH_API_KEY", KEY)
    with chat_server(lambda *_: (status, f"bad key {KEY}")) as server:
        result = run(folder, server, "--retries 2 --concurrency 1", code=code)
    assert message in result.stderr and KEY not in result.output and len(server.asked) == requests
    assert not (tmp_path / "out.jsonl").exists()
    assert not any(KEY.encode() in path.read_bytes() for path in tmp_path.glob("out.*"))


@pytest.mark.parametrize("address", [f"http://me:{KEY}@127.0.0.1/v1", f"http://127.0.0.1/v1?key={KEY}", KEY])
def test_an_address_that_may_hold_a_secret_is_refused_unquoted(cli, folder, tmp_path, address):
    assert KEY not in cli("caption", folder, tmp_path / "o.jsonl", "--model m --server", address, code=2).output


def test_a_killed_job_goes_on_without_loss_or_repeats(run, folder, tmp_path):
    # The thirteenth request hangs, so twelve answers have arrived when the job is killed.
    with chat_server(lambda number, _: time.sleep(30 * (number == 13))) as server:
        words = f"--model vlm --backbone none --concurrency 1 --server {server.url}".split()
        job = subprocess.Popen([sys.executable, "-m", "mmbench", "caption", folder, tmp_path / "out.jsonl", *words])
        while len(server.asked) < 13 and job.poll() is None:
            time.sleep(0.02)
        job.kill()
        assert job.wait() == -9 and not (tmp_path / "out.jsonl").exists()
        run(folder, server)
        assert len(server.asked) == 31 and not set(server.asked[:12]) & set(server.asked[12:])
        run(folder, server, output=tmp_path / "whole.jsonl")
    assert (tmp_path / "out.jsonl").read_bytes() == (tmp_path / "whole.jsonl").read_bytes()


def test_broken_pictures_and_empty_answers_are_named_and_left_out_only_on_request(run, folder, tmp_path):
    (folder / "broken.jpg").write_text("no picture")
    with chat_server(lambda number, _: completion(" ") if number in (1, 27) else None) as server:
        message = run(folder, server, "--concurrency 1", code=2).stderr
        assert "2 of 7 pictures failed" in message and "broken.jpg: cannot be decoded" in message
        assert "empty answer" in message and not (tmp_path / "out.jsonl").exists()
        assert "Left out 2 pictures" in run(folder, server, "--skip-failed").stderr
    assert len(lines(tmp_path / "out.jsonl")) == 5 and len(server.asked) == 27


def test_several_models_each_fill_a_slot(cli, folder, tmp_path):
    with chat_server() as one, chat_server() as other:
        servers = f"--server {one.url} --server {other.url}"
        cli("caption", folder, tmp_path / "o.jsonl", "--model org/a --model /models/b --backbone none", servers)
    row = lines(tmp_path / "o.jsonl")[0]
    assert row["kinds"] == ["details@org/a", "details@b"] and row["generated_by"] == ["org/a", "b"]
    assert ({each[0] for each in one.asked}, {each[0] for each in other.asked}) == ({"org/a"}, {"/models/b"})


def test_the_report_counts_duplicates_and_cuts(folder, tmp_path):
    questions = tmp_path / "kinds.toml"
    questions.write_text('[same]\nquestion = "mood?"\nopening = "It is"\n[long]\nquestion = "all?"\n')

    def reply(number, prompt):
        if "mood" in prompt:
            return completion("it is calm" if number < 7 else f"It is: odd {number}")
        return completion("word " * 70 if number < 5 else f"short {number}", "length" if number < 3 else "stop")

    with chat_server(reply) as server:
        report = mmbench_holistic.caption(
            folder,
            tmp_path / "o.jsonl",
            models=["m"],
            servers=[server.url],
            questions=questions,
            backbone="tiny",
            generation=served.GenerationOptions(concurrency=1),
        )
    found = {name: [own[key] for key in ("duplicates", "unfinished", "cut")] for name, own in report["kinds"].items()}
    assert found == {"same": [50, 0, 0], "long": pytest.approx([100 / 3, 100 / 6, 100 / 3])}
    assert [row["caption"][0] for row in lines(tmp_path / "o.jsonl")][2:4] == ["calm", "odd 7"]


def test_shards_are_copied_with_their_captions(run, tmp_path):
    source = build.shards(tmp_path / "shards", (3, 2), plain=True)
    with chat_server() as server:
        run(source / "{000..001}.tar", server, "--kind nouns", output=tmp_path / "new")
        assert "another folder" in run(source, server, output=source, code=2).stderr
    for name in ("000.tar", "001.tar"):
        for old, new in zip(read_shard(source / name), read_shard(tmp_path / "new" / name), strict=True):
            texts, kinds = new.captions()
            assert new.picture.data == old.picture.data and texts[0] == old.captions()[0][0]
            assert kinds == (("original", "nouns"), ("vlm",), True)


def test_own_captions_must_be_there_for_all_or_none(run, folder, tmp_path):
    (folder / "sub" / "é0.txt").write_text("\ufeffmy  own\n")
    with chat_server() as server:
        assert "5 of 6 pictures" in run(folder, server, code=2).stderr and not server.asked
        run(folder, server, "--limit 1")
        assert lines(tmp_path / "out.jsonl")[0]["caption"][0] == "my own"
        (table := folder / "list.csv").write_text("Image;Split\nsub/é1.png;Train\nsub/é2.png;test\n")
        run(table, server)
    assert [(row["id"], row["split"]) for row in lines(tmp_path / "out.jsonl")] == [("sub/é1.png", "train")]


def test_somebody_elses_file_is_not_overwritten(run, folder, tmp_path):
    mine = write_lines(tmp_path / "out.jsonl", [{"image": "my pictures/sub/é0.png", "caption": "mine"}])
    with chat_server() as server:
        assert "--overwrite" in run(folder, server, code=2).stderr
        assert "other than the input" in run(mine, server, "--overwrite", code=2).stderr
        assert lines(mine)[0]["caption"] == "mine"
        run(folder, server, "--overwrite")
    assert len(lines(mine)) == 6


@pytest.mark.parametrize(
    ("kind", "answer", "kept"),
    [
        ("nouns", Answer("Dog, tree, tree, Tree, tr", True), Answer("dog, tree", True)),
        ("style", Answer("calm. The dog is runn", True), Answer("calm.", False)),
        ("background", Answer("a U.S. flag on a 2.5 m pole.", False), Answer("a U.S. flag on a 2.5 m pole.", False)),
        ("details", Answer(": a dog. It runs", True), Answer("a dog. It runs", True)),
    ],
)
def test_only_the_part_of_an_answer_that_gives_its_kind_is_kept(kind, answer, kept):
    assert KINDS[kind].caption(answer) == kept


def test_a_picture_that_the_server_refuses_fails_alone_but_a_server_that_refuses_all_stops_the_job(
    run, folder, tmp_path
):
    with chat_server(lambda number, _: (400, "too small") if number == 1 else None) as server:
        assert "Left out 1 pictures" in run(folder, server, "--concurrency 1 --skip-failed").stderr
    assert len(lines(tmp_path / "out.jsonl")) == 5
    for number in range(6, 40):
        picture(folder / f"{number}.png", number)
    with chat_server(lambda *_: (400, "no vision")) as server:
        assert "no vision" in run(folder, server, "--concurrency 1", code=2, output=tmp_path / "new.jsonl").stderr
    assert len(server.asked) == 20


def test_other_files_are_named_and_hidden_folders_passed_over(run, folder, tmp_path):
    picture(folder / ".thumbnails" / "a.png")
    (folder / "b.HEIC").write_bytes(b"x")
    with chat_server() as server:
        assert "not read as pictures: 1 .heic" in run(folder, server, "--kind nouns").stderr
    assert len(lines(tmp_path / "out.jsonl")) == 6
