"""A second device that computes on the CPU, and objects to what a GPU would object to or wait for.

It shows nothing of a GPU's speed, kernels or half precision. Installing it changes torch for the whole process.
"""

import contextlib
from typing import ClassVar

import accelerate
import torch
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils.backend_registration import _DummyBackendModule, _setup_privateuseone_for_python_backend

aten = torch.ops.aten
NAME = "pretend"
COPIES = (aten._to_copy.default, aten.copy_.default)
INDEXING = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)
FILLS = (aten.index_fill, aten.index_fill_, aten.masked_fill, aten.masked_fill_)  # they read their value on the host
READS_VALUES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, inner):
        layout = {"strides": inner.stride(), "storage_offset": inner.storage_offset(), "dtype": inner.dtype}
        self = cls._make_wrapper_subclass(cls, inner.shape, device=f"{NAME}:0", **layout)
        self.held = inner
        return self

    def tolist(self):
        return self.cpu().tolist()

    def untyped_storage(self):
        return self.held.untyped_storage()

    def __repr__(self):
        return f"OnDevice({self.held})"

    @classmethod
    def __torch_dispatch__(cls, operation, types, arguments=(), keywords=None):
        return Device().__torch_dispatch__(operation, types, arguments, keywords)


class Device(TorchDispatchMode):
    waited: ClassVar[set] = set()

    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        keywords = keywords or {}
        tensors = []
        inner, values = mapped(
            lambda each: tensors.append(each) or getattr(each, "held", each), (arguments, [*keywords.values()])
        )
        reads = any(isinstance(each, OnDevice) for each in tensors)
        writes = torch.device(keywords["device"]).type == NAME if keywords.get("device") else reads
        if not (reads or writes):
            return operation(*arguments, **keywords)
        if waits(operation, arguments, keywords, tensors, writes):
            Device.waited.add(str(operation))
        named = dict(zip(keywords, values, strict=True))
        result = operation(*inner, **(named | {"device": "cpu"} if keywords.get("device") else named))
        if not (isinstance(arguments[0], OnDevice) if operation is aten.copy_.default else writes):
            return result
        result, aliases = mapped(OnDevice, result), any(each.alias_info for each in operation._schema.returns)
        return return_and_correct_aliasing(operation, arguments, keywords, result) if aliases else result


def mapped(change, value):
    if isinstance(value, torch.Tensor):
        return change(value)
    return type(value)([mapped(change, each) for each in value]) if type(value) in (list, tuple) else value


def waits(operation, arguments, keywords, tensors, writes):
    on_host = [each for each in tensors if not isinstance(each, OnDevice)]
    if operation in COPIES:
        crosses = bool(on_host) or not writes
        return crosses and not (keywords.get("non_blocking") or arguments[2:] == (True,))
    if operation.overloadpacket in FILLS and isinstance(arguments[-1], OnDevice):
        return True
    if operation.overloadpacket in INDEXING and isinstance(arguments[0], OnDevice):
        indices = [each for each in arguments[1] if each is not None]
        on_host = [each for each in on_host if not any(each is index for index in indices)]
        if not any(each.ndim for each in on_host):
            return any(not isinstance(each, OnDevice) or each.dtype == torch.bool for each in indices)
    if any(each.ndim for each in on_host) and len(on_host) < len(tensors):
        raise RuntimeError(f"{operation} got tensors on two devices")
    return bool(READS_VALUES & set(operation.tags))


@contextlib.contextmanager
def forbidding_waits():
    """It objects afterwards, since an error inside a backward pass on this device would abort the process."""
    Device.waited.clear()
    yield
    if Device.waited:
        raise RuntimeError(f"The host waits for {sorted(Device.waited)}")


class Backend(_DummyBackendModule):
    get_rng_state = staticmethod(lambda *_: torch.get_rng_state())
    set_rng_state = staticmethod(lambda state, *_: torch.set_rng_state(state))
    get_amp_supported_dtype = staticmethod(lambda: [torch.bfloat16, torch.float16])


class HostGenerator(torch.Generator):
    def __new__(cls, device=None):
        return super().__new__(cls)


def gru_cell(inputs, hidden, state, input_bias=0, hidden_bias=0):
    """The one kernel that torch asks of a device and has not got for a CPU."""
    (reset, keep, new), (own_reset, own_keep, own_new) = (
        (inputs + input_bias).chunk(3, 1),
        (hidden + hidden_bias).chunk(3, 1),
    )
    return (new + (reset + own_reset).sigmoid() * own_new).tanh().lerp(state, (keep + own_keep).sigmoid()), state


def install():
    _setup_privateuseone_for_python_backend(NAME, Backend())
    torch._C._set_only_lift_cpu_tensors(True)  # so that torch.tensor(..., device=) is seen as the copy that it is
    torch.autograd.set_multithreading_enabled(False)
    torch.library.impl("aten::_thnn_fused_gru_cell", "AutogradPrivateUse1", gru_cell)
    torch.Generator = HostGenerator
    torch.accelerator.empty_cache = lambda: None
    accelerate.PartialState.default_device = torch.device(NAME, 0)
    Device().__enter__()
