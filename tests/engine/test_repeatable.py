"""What a run asks of CUDA. Whether CUDA then repeats itself is tested in tests/gpu."""

import pytest
import torch
from torch.backends import cudnn

from mmbench.runtime import Runtime


def switches():
    ordered = torch.are_deterministic_algorithms_enabled(), cudnn.deterministic
    return *ordered, cudnn.conv.fp32_precision == "tf32", cudnn.rnn.fp32_precision == "tf32", cudnn.enabled


def test_a_gpu_run_asks_for_ordered_sums_and_true_float32_and_leaves_a_notebook_as_it_was():
    runtime, before = Runtime("fp32"), switches()
    runtime.device = torch.device("cuda")
    with pytest.raises(KeyboardInterrupt), runtime.repeatable():
        assert switches() == (True, True, False, False, True) != before
        raise KeyboardInterrupt
    assert switches() == before and torch.utils.deterministic.fill_uninitialized_memory
