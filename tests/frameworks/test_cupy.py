"""CuPy's arrays: on a GPU, and on a stand-in that has CuPy's documented calls over NumPy's memory."""

import contextlib
import sys
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest

import oplab
from tests.checker.kernels import normal
from tests.frameworks.checks import check, require_pass


class Device(contextlib.AbstractContextManager):
    def __init__(self, id=0):
        self.id = id

    def synchronize(self):
        pass

    def __exit__(self, *_):
        pass


class Pointer:
    def __init__(self, array, offset=0):
        self.array, self.offset, self.ptr = array, offset, array.ctypes.data + offset

    def __add__(self, count):
        return Pointer(self.array, self.offset + count)


class Array(np.ndarray):
    device, data = Device(), property(Pointer)

    def __new__(cls, shape, dtype, memptr, strides):
        return np.ndarray(shape, dtype, np.asarray(memptr.array).view(np.uint8), memptr.offset, strides).view(cls)

    def get(self, out=None):
        return np.array(self, order="C") if out is None else np.copyto(out, np.asarray(self))


@pytest.fixture(params=["stand-in", pytest.param("real", marks=pytest.mark.gpu)])
def cupy(request, monkeypatch):
    if request.param == "real":
        yield pytest.importorskip("cupy", reason="needs CuPy and a GPU")
        return
    module = ModuleType("cupy")
    vars(module).update({name: getattr(np, name) for name in np.__all__}, ndarray=Array)
    module.cuda, module.byte_bounds = SimpleNamespace(Device=Device), np.lib.array_utils.byte_bounds
    module.empty = lambda *arguments: np.empty(*arguments).view(Array)
    module.asarray = lambda x, dtype=None: np.array(x, dtype).view(Array)
    monkeypatch.setitem(sys.modules, "cupy", module)
    monkeypatch.delitem(sys.modules, "oplab.checker.backends.cupy", raising=False)
    with oplab.checker.model.settings.using(isolate=False):
        yield module
    sys.modules.pop("oplab.checker.backends.cupy", None)


def test_functions_get_its_arrays(cupy):
    def stable(x):
        assert isinstance(x, cupy.ndarray)
        powers = cupy.exp(x - x.max(-1, keepdims=True))
        return powers / powers.sum(-1, keepdims=True)

    def naive(x):
        return cupy.exp(x) / cupy.exp(x).sum(-1, keepdims=True)

    small, large = (cupy.asarray(normal(rows, 512)) for rows in (4, 2100))
    assert require_pass(stable, [small], stable).examples == 12
    require_pass(stable, [large], stable, vary=())
    found = check(naive, [small], stable, examples=40).counterexample
    assert isinstance(found.inputs[0], cupy.ndarray)
    assert "cupy.asarray(" in found.replay
    assert check(lambda x: cupy.negative(x, out=x), [small], lambda x: -x).counterexample.failure.kind == "wrote-input"
