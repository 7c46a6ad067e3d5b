import os
import shutil
import signal
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file, save_file

import builders
import mmbench
from mmbench.backbones import frozen
from mmbench.backbones.cache import FeatureCache
from mmbench.backbones.tiny import TinyImage
from mmbench.side_by_side import can_fork
from mmbench.storage import hashing
from mmbench.storage.hashing import digest

WRITER = """
import os, signal, sys, torch
from mmbench.backbones.cache import FeatureCache
from mmbench.storage.hashing import digest

cache = FeatureCache("test", {})
for start in range(int(sys.argv[1]), int(sys.argv[2]), 5):
    if start == int(sys.argv[3]):
        os.fsync = lambda file: (os.ftruncate(file, 40), os.kill(os.getpid(), signal.SIGKILL))
    numbers = range(start, start + 5)
    cache.put([digest(n) for n in numbers], {"value": torch.tensor(numbers)})
"""


def test_two_writers_and_a_crash_lose_only_the_unfinished_shard():
    spans = [("0", "200", "-1"), ("100", "300", "250")]
    writers = [subprocess.Popen([sys.executable, "-c", WRITER, *span]) for span in spans]
    assert [writer.wait(120) for writer in writers] == [0, -signal.SIGKILL]
    cache, keys = FeatureCache("test", {}), [digest(number) for number in range(300)]
    assert cache.missing(keys) == keys[250:]
    assert cache.get([None, *keys[249::-1]])["value"].tolist() == [0, *range(249, -1, -1)]


def test_a_damaged_shard_is_dropped_and_never_served():
    cache, keys = FeatureCache("test", {}), [digest("a"), digest("b")]
    cache.put(keys, {"value": torch.ones(2, 64)})
    shard = next(cache.folder.glob("*.safetensors"))
    content = bytearray(shard.read_bytes())
    content[-100] ^= 1
    shard.write_bytes(content)
    assert FeatureCache("test", {}).missing(keys) == keys


def test_a_file_is_hashed_again_only_when_it_changes(tmp_path, monkeypatch):
    monkeypatch.setattr(hashing, "_SETTLE_NS", 0)
    reads = []
    (path := tmp_path / "file").write_text("one")

    def content():
        return hashing.memoised("text", lambda p: reads.append(p) or p.read_text(), [path])[path]

    assert (content(), content(), len(reads)) == ("one", "one", 1)
    status = path.stat()
    while path.stat().st_ctime_ns == status.st_ctime_ns:  # the same name, size and modification time
        path.write_text("two")
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert content() == "two"


def test_an_interruption_keeps_the_facts_found_until_then(tmp_path, monkeypatch):
    monkeypatch.setattr(hashing, "_SETTLE_NS", 0)
    paths, again = [tmp_path / str(number) for number in range(10)], []
    for path in paths:
        path.write_text(path.name)

    def read_until_the_seventh(path):
        if path == paths[6]:
            raise KeyboardInterrupt
        return path.read_text()

    with pytest.raises(KeyboardInterrupt):
        hashing.memoised("text", read_until_the_seventh, paths)
    found = hashing.memoised("text", lambda path: again.append(path) or path.read_text(), paths)
    assert found == {path: path.name for path in paths} and sorted(again) == paths[6:]


@pytest.mark.skipif(not can_fork(), reason="needs fork")
def test_slow_facts_of_many_files_come_from_processes_and_keep_their_files(tmp_path, monkeypatch):
    monkeypatch.setattr(hashing, "_SETTLE_NS", 0)
    monkeypatch.setattr(os, "process_cpu_count", lambda: 3)
    paths = [tmp_path / str(number % 7) / str(number) for number in range(300)]
    for path in paths:
        path.parent.mkdir(exist_ok=True)
        path.write_text(path.name)
    found = hashing.memoised("text", lambda path: [path.read_text(), os.getpid()], paths, slow=True)
    assert [found[path][0] for path in paths] == [path.name for path in paths]
    assert len({pid for _, pid in found.values()} - {os.getpid()}) == 3
    assert hashing.memoised("text", pytest.fail, paths, slow=True) == found
    with pytest.raises(ZeroDivisionError):  # a worker's error reaches the caller
        hashing.memoised("ratio", lambda path: 1 / (int(path.name) - 150), paths, slow=True)


@pytest.fixture
def encoded(monkeypatch):
    """The kind of every input that reaches a frozen tower."""
    seen, read_parts = [], frozen.read_parts
    monkeypatch.setattr(frozen, "read_parts", lambda *a: seen.append(a[1].kind) or read_parts(*a))
    return seen


def test_only_what_changed_is_encoded_again(manifest, models, tmp_path, encoded):
    def counts(data=manifest, backbone=models["clip"], **settings):
        encoded.clear()
        settings = {"backbone.precision": "fp32"} | {key.replace("__", "."): value for key, value in settings.items()}
        mmbench.evaluate("zero-shot", "retrieval", data=data, backbone=backbone, settings=settings, force=True)
        return encoded.count("video"), encoded.count("text")

    assert counts() == (7, 14)
    assert counts() == (0, 0)
    assert counts(task__frames=2) == (7, 0)
    assert counts(backbone__precision="bf16") == (7, 14)
    assert counts(backbone=models["siglip"]) == (7, 14)
    moved = shutil.copytree(manifest.parent, tmp_path / "moved")
    assert counts(moved) == (0, 0)
    builders.clip(moved / "c28.mp4", seed=999)
    assert counts(moved) == (1, 0)
    folder = shutil.copytree(models["clip"], tmp_path / "model")
    assert counts(backbone=folder) == (0, 0)
    weights = load_file(folder / "model.safetensors")
    save_file(
        {name: each.flip(-1) if each.ndim else each for name, each in weights.items()}, folder / "model.safetensors"
    )
    assert counts(backbone=folder) == (7, 14)


def test_all_methods_and_seeds_share_one_pass(manifest, encoded):
    settings = {"method.tuning": "heads", "task.epochs": 1, "task.modalities": "video", "task.frames": 1}
    mmbench.ablate("gram", "retrieval", data=manifest, backbone="tiny", seeds=[0, 1], settings=settings)
    assert (encoded.count("video"), encoded.count("text")) == (29, 58)


def test_work_done_before_an_interruption_is_kept(manifest, encoded, monkeypatch):
    encode_parts, calls = frozen.encode_parts, []

    def interrupted(*arguments):
        calls.append(None)
        if len(calls) == 4:
            raise KeyboardInterrupt
        return encode_parts(*arguments)

    monkeypatch.setattr(frozen, "encode_parts", interrupted)
    monkeypatch.setattr(TinyImage, "cpu_batch", 8)  # one clip
    with pytest.raises(KeyboardInterrupt):
        mmbench.evaluate("zero-shot", "retrieval", data=manifest, backbone="tiny")
    encoded.clear()
    mmbench.evaluate("zero-shot", "retrieval", data=manifest, backbone="tiny")
    assert encoded.count("video") == 7 - 3
