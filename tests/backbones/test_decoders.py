"""Decoding for a GPU, which needs none to be tested."""

import multiprocessing
import os
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from mmbench.backbones.decoders import decoded
from mmbench.backbones.towers import Part
from mmbench.media.sources import MediaError

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only there are decoders forked")
GPU = SimpleNamespace(on_cpu=False, decoders=2)


def read(number):
    if number == 100:
        raise MediaError(Path("broken.mp4"), "it has no frames")
    return [Part(torch.tensor([number, frame]), os.getpid(), number == 7) for frame in range(1 + number % 3)]


@pytest.mark.parametrize(("count", "media", "forked"), [(100, True, True), (20, True, False), (100, False, False)])
def test_many_media_files_are_read_elsewhere_in_order_and_without_a_draw(count, media, forked):
    state, found = torch.get_rng_state(), list(decoded(read, range(count), GPU, 3, media))
    for number, parts in zip(range(count), found, strict=True):
        assert [(p.values.tolist(), p.truncated) for p in parts] == [
            (p.values.tolist(), p.truncated) for p in read(number)
        ]
    readers = {parts[0].length for parts in found}
    assert len(readers - {os.getpid()}) == 2 * forked and (os.getpid() in readers) != forked
    assert torch.equal(state, torch.get_rng_state())


def test_a_broken_file_keeps_its_error_and_leaves_no_process():
    before, found = set(multiprocessing.active_children()), []
    with pytest.raises(MediaError, match=r"^Cannot decode broken\.mp4: it has no frames"):
        found.extend(decoded(read, range(200), GPU, 3, media=True))
    assert len(found) == 100 and set(multiprocessing.active_children()) <= before
