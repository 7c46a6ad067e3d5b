"""What makes a run repeat. Whether CUDA then repeats itself is tested in tests/gpu."""

import pytest
import torch
from torch.backends import cudnn
from torch.utils._python_dispatch import TorchDispatchMode

import mmbench
import quick
from mmbench.backbones import tiny_shapes
from mmbench.repeatable import repeatable_cuda
from mmbench.runtime import Runtime


def switches():
    ordered = torch.are_deterministic_algorithms_enabled(), cudnn.deterministic
    return *ordered, cudnn.conv.fp32_precision == "tf32", cudnn.rnn.fp32_precision == "tf32", cudnn.enabled


def test_a_gpu_run_asks_for_ordered_sums_and_true_float32_and_leaves_a_notebook_as_it_was():
    torch.set_num_threads(2)
    runtime, before = Runtime("fp32"), switches()
    runtime.device = torch.device("cuda")
    with pytest.raises(KeyboardInterrupt), runtime.in_force():
        assert switches() == (True, True, False, False, True) != before
        assert not torch.backends.cuda.cudnn_sdp_enabled() and torch.get_num_threads() == 1
        raise KeyboardInterrupt
    assert switches() == before and torch.utils.deterministic.fill_uninitialized_memory
    assert torch.backends.cuda.cudnn_sdp_enabled() and torch.get_num_threads() == 2


def test_a_training_insists_on_order_for_the_gradient_of_fused_attention_and_for_nothing_else():
    modes = set()

    class Watching(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
            if "detach" not in (name := str(operation)):  # which unpacks any node's saved output
                modes.add(("attention" in name and "backward" in name, torch.get_deterministic_debug_mode()))
            return operation(*arguments, **(keywords or {}))

    settings = quick.settings("demo-fusion", method_dropout=0, method_layers=2, task_noise="off")
    with repeatable_cuda(), Watching():
        mmbench.evaluate("gramformer:concat", "demo-fusion", seeds=[0], settings=settings, max_steps=2)
    assert modes == {(True, 2), (False, 1)}


def test_tiny_shapes_is_the_same_with_any_number_of_threads(tmp_path, monkeypatch):
    monkeypatch.setattr(tiny_shapes, "_STEPS", 4)
    monkeypatch.setattr(tiny_shapes, "_PICTURES_EACH", 2)
    weights = []
    for threads in (1, 2):
        monkeypatch.setenv("MMBENCH_CACHE", str(tmp_path / str(threads)))
        torch.set_num_threads(threads)
        torch.manual_seed(0)
        weights.append(tiny_shapes.load_tiny_shapes(None, torch.float32)["image"].state_dict())
        assert torch.get_num_threads() == threads
    torch.testing.assert_close(*weights, rtol=0, atol=0)
