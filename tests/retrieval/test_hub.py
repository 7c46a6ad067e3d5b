"""Hub copies, as local folders of the same layout and through a stand-in hub on the loopback address."""

import hashlib
import io
import json
import os
import tarfile
import threading
import zipfile
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlparse

import datasets
import pytest

import builders
from builders import clip, write_json
from mmbench import UsageError
from mmbench.engine.plan import make_plan
from mmbench.engine.request import Request

REVISION = "c1af215a96934854f42683c19c51391aaee6f962"


@pytest.fixture(autouse=True)
def offline_datasets(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "datasets-cache")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)


@pytest.fixture
def mirror(tmp_path):
    root = tmp_path / "mirror"
    row = lambda n, caption: {"video_id": f"video{n}", "video": f"video{n}.mp4", "caption": caption}  # noqa: E731
    write_json(root / "msrvtt_train_9k.json", [row(n, [f"one {n}", f"two {n}"]) for n in range(6)])
    write_json(root / "msrvtt_train_7k.json", [row(0, ["unused"])])
    write_json(root / "msrvtt_test_1k.json", [row(n, f"query {n}") for n in range(6, 9)])
    with zipfile.ZipFile(root / "MSRVTT_Videos.zip", "w") as archive:
        for number in range(9):
            archive.write(clip(tmp_path / "clip.mp4", number), f"video/video{number}.mp4")
    (tmp_path / "clip.mp4").unlink()
    return root


@contextmanager
def hub_serving(folder, tmp_path):
    """Yield the environment of a client of a hub that has `folder` as its one dataset, and the paths asked for."""
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(path := urlparse(self.path).path)
            files = {file.name: file.read_bytes() for file in folder.iterdir()} if folder else {}
            if "/tree/" in path:
                body = json.dumps(
                    [
                        {"type": "file", "path": name, "size": len(content), "oid": hashlib.sha1(content).hexdigest()}
                        for name, content in files.items()
                    ]
                ).encode()
            elif path.startswith("/api/"):
                body = json.dumps(
                    {"id": "x/y", "sha": REVISION, "siblings": [{"rfilename": n} for n in files]}
                ).encode()
            else:
                body = files.get(path.rpartition("/")[2], b"")
            self.send_response(200 if files else 403)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("ETag", f'"{hashlib.sha1(body).hexdigest()}"')
            self.send_header("X-Repo-Commit", REVISION)
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        client = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(tmp_path / "hf")}
        yield {k: v for k, v in os.environ.items() if not k.startswith("HF_")} | client, asked
        server.shutdown()


def test_msrvtt_without_data_fetches_the_mirror_and_trains_on_it(mirror, tmp_path, rows):
    command = "eval --method gram --task msrvtt --backbone tiny --seeds 0 --set task.epochs=1"
    with hub_serving(mirror, tmp_path) as (environment, asked):
        first = builders.mmbench_process(*command.split(), "--json", env=environment)
        assert first.returncode == 0, first.stderr
        assert any(path == f"/datasets/friedrichor/MSR-VTT/resolve/{REVISION}/MSRVTT_Videos.zip" for path in asked)
        assert not any("7k" in path for path in asked)
        asked.clear()
        assert builders.mmbench_process(*command.split(), "--json", env=environment).stdout == first.stdout
        assert not asked
    (row,) = json.loads(first.stdout)
    assert row["counts"] == {"queries": 3, "test items": 3, "training items": 4, "validation items": 2}
    assert (row["conditions"]["tuning"], row["conditions"]["modalities"]) == ("full", ["video", "audio"])
    assert rows(command, "--data", mirror) == rows(command, f"--set task.hub={mirror}") == [row]


@pytest.mark.parametrize(("task", "offline"), [("msrvtt", "0"), ("msrvtt", "1"), ("vatex", "0"), ("vatex", "1")])
def test_an_unreachable_hub_gives_a_message_that_names_data(tmp_path, task, offline):
    with hub_serving(None, tmp_path) as (environment, _):
        environment["HF_HUB_OFFLINE"] = offline
        result = builders.mmbench_process("eval", "--method", "gram", "--task", task, env=environment)
    assert result.returncode == 2 and "--data" in result.stderr and "Traceback" not in result.stderr


def corpus(task, folder):
    return make_plan(Request(["zero-shot"], task, folder, backbone="tiny")).task.corpus


def test_didemo_mirror_with_its_split_archive(tmp_path):
    for split, numbers in (("train", range(4)), ("test", [4])):
        write_json(
            tmp_path / f"m/didemo_{split}.json", [{"video": f"{split}/{n}.mp4", "caption": f"c{n}"} for n in numbers]
        )
        with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
            for number in numbers:
                archive.add(clip(tmp_path / f"{number}.mp4", number), f"video/{split}/{number}.mp4")
        content = buffer.getvalue()
        pieces = {"": content} if split == "test" else {".part-000": content[:3001], ".part-001": content[3001:]}
        for ending, piece in pieces.items():
            (tmp_path / f"m/DiDeMo_Videos_mp4_{split}.tar{ending}").write_bytes(piece)
    items = [item for items in corpus("didemo", tmp_path / "m").splits.values() for item in items]
    assert len(items) == 5
    assert all(item.sources["video"].path.read_bytes() == (tmp_path / f"{item.id}.mp4").read_bytes() for item in items)


def test_a_broken_archive_leaves_nothing_half_unpacked(mirror):
    whole = (archive := mirror / "MSRVTT_Videos.zip").read_bytes()
    archive.write_bytes(whole[:-200])
    with pytest.raises(UsageError, match="Cannot unpack"):
        corpus("msrvtt", mirror)
    archive.write_bytes(whole)
    assert all(item.sources for item in corpus("msrvtt", mirror).splits["test"])


def write_parquet(path, **columns):
    table = datasets.Dataset.from_dict({k: v[0] if isinstance(v, tuple) else v for k, v in columns.items()})
    for name, column in columns.items():
        if isinstance(column, tuple):
            table = table.cast_column(name, column[1])
    path.parent.mkdir(parents=True, exist_ok=True)
    table.to_parquet(path)


def stored(paths, feature):
    return [{"bytes": path.read_bytes(), "path": None} for path in paths], feature


@pytest.fixture
def sounds(tmp_path):
    return [builders.wav(tmp_path / f"{n}.wav", builders.tone(300 + 100 * n)) for n in range(3)]


def captions_by_content(found, modality):
    return {item.sources[modality].path.read_bytes(): item.captions for item in found.splits["test"]}


def test_rows_of_video_audio_and_caption(tmp_path, sounds):
    videos = [clip(tmp_path / f"{n}.mp4", n, sound=False) for n in range(3)]
    media = {
        "video": stored(videos, datasets.Video(decode=False)),
        "audio": stored(sounds, datasets.Audio(decode=False)),
    }
    write_parquet(tmp_path / "copy/data/test-00000-of-00001.parquet", **media, caption=["a", "b", "c"])
    found = corpus("vatex", tmp_path / "copy")
    for modality, paths in (("video", videos), ("audio", sounds)):
        assert captions_by_content(found, modality) == {p.read_bytes(): (c,) for p, c in zip(paths, "abc", strict=True)}


def test_rows_with_class_labels_keep_all_classes(tmp_path, sounds):
    labels = [2, 0, 2], datasets.ClassLabel(names=["cat", "unheard", "rain"])
    write_parquet(
        tmp_path / "copy/data/test-0.parquet", audio=stored(sounds, datasets.Audio(decode=False)), label=labels
    )
    found = corpus("vggsound", tmp_path / "copy")
    assert list(captions_by_content(found, "audio").values()) == [("rain",), ("cat",), ("rain",)]
    assert found.classes == ["cat", "rain", "unheard"]


def test_corpus_queries_and_judgements(tmp_path, sounds):
    root = tmp_path / "copy"
    write_parquet(root / "corpus/test.parquet", id=["x", "y", "z"], audio=stored(sounds, datasets.Audio(decode=False)))
    write_parquet(root / "queries/test.parquet", _id=["0", "1", "2", "3"], text=["a", "b", "c", "d"])
    write_parquet(
        root / "qrels/test.parquet", **{"query-id": list("01233"), "corpus-id": list("zxyzx"), "score": [1, 1, 1, 1, 0]}
    )
    configs = [
        {"config_name": n, "data_files": [{"split": "test", "path": f"{n}/*"}]} for n in ("corpus", "queries", "qrels")
    ]
    (root / "README.md").write_text(f"---\nconfigs: {json.dumps(configs)}\n---\n")
    expected = dict(zip((path.read_bytes() for path in sounds), [("b",), ("c",), ("a", "d")], strict=True))
    assert captions_by_content(corpus("audiocaps", root), "audio") == expected
