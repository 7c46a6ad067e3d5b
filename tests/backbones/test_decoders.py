"""Decoding for a GPU, which needs none to be tested."""

import multiprocessing
import os
import pickle
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from mmbench.backbones import decoders
from mmbench.backbones.decoders import decoded
from mmbench.backbones.towers import Part
from mmbench.media.sources import MediaError

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only there are decoders forked")
GPU = SimpleNamespace(on_cpu=False, decoders=2)


def read(number):
    if number == 100:
        raise MediaError(Path("broken.mp4"), "it has no frames")
    return [Part(torch.tensor([number, frame]), os.getpid(), number == 7) for frame in range(1 + number % 3)]


@pytest.mark.parametrize(("count", "forked"), [(100, True), (24, False)])
def test_many_inputs_are_read_elsewhere_in_order_and_without_a_draw(count, forked):
    state, found = torch.get_rng_state(), list(decoded(read, range(count), GPU, 3))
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
        found.extend(decoded(read, range(200), GPU, 3))
    assert len(found) == 100 and set(multiprocessing.active_children()) <= before


def test_a_pass_stays_as_it_is_while_later_ones_are_decoded(monkeypatch):
    loads = pickle.loads
    # The decoders get as far ahead as they may, before each pass is taken.
    monkeypatch.setattr(
        decoders, "pickle", SimpleNamespace(dump=pickle.dump, loads=lambda slot: time.sleep(0.02) or loads(slot))
    )
    assert [int(parts[0].values[0]) for parts in decoded(read, range(20), GPU, 1)] == list(range(20))


def test_a_pass_too_large_for_its_slot_is_read_here(monkeypatch):
    monkeypatch.setattr(decoders, "_SLOT_BYTES", 4096)
    found = list(decoded(lambda n: [Part(torch.full([10 + 1000 * (n % 2)], n), os.getpid())], range(20), GPU, 1))
    assert [(part.values.unique().tolist(), part.length == os.getpid()) for (part,) in found] == [
        ([n], n % 2 == 1) for n in range(20)
    ]
