"""CuPy's arrays: on a GPU, and on a stand-in that has CuPy's documented calls over NumPy's memory."""

import contextlib
import operator
import sys
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest

from oplab.checker.model import settings
from oplab.nesting import map_leaves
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


def unwrapped(nested):
    return map_leaves(lambda each: each.values if isinstance(each, Array) else each, nested)


def wrapped(result):
    if not isinstance(result, np.ndarray | np.generic):
        return result
    array = object.__new__(Array)
    array.values = np.asarray(result)
    return array


def on_device(function):
    return lambda *given, **options: wrapped(
        function(*unwrapped(given), **{k: unwrapped(v) for k, v in options.items()})
    )


class Array(np.lib.mixins.NDArrayOperatorsMixin):
    """Like CuPy's, it cannot be read from the host but by `get`."""

    device, data, __dlpack__ = Device(), property(lambda self: Pointer(self.values)), None

    def __init__(self, shape, dtype, memptr, strides):
        self.values = np.ndarray(shape, dtype, memptr.array.view(np.uint8), memptr.offset, strides)

    def __getattr__(self, name):
        if name.startswith("__array"):
            raise AttributeError(name)
        found = getattr(self.values, name)
        return on_device(found) if callable(found) else found

    def __array_ufunc__(self, ufunc, method, *given, **options):
        return on_device(getattr(ufunc, method))(*given, **options)

    def __array__(self, *_, **__):
        raise TypeError("use .get() to copy it to the host")

    __getitem__, __setitem__, __bool__, __float__, __int__ = (
        lambda self, *given, method=method: on_device(method)(self, *given)
        for method in (operator.getitem, operator.setitem, bool, float, int)
    )

    def get(self, out=None):
        return np.array(self.values, order="C") if out is None else np.copyto(out, self.values)


@pytest.fixture(params=["stand-in", pytest.param("real", marks=pytest.mark.gpu)])
def cupy(request, monkeypatch):
    if request.param == "real":
        yield pytest.importorskip("cupy", reason="needs CuPy and a GPU")
        return
    module = ModuleType("cupy")
    names = "argmax empty exp isfinite isnan max mean min negative reshape sum tile where"
    vars(module).update(
        {name: on_device(getattr(np, name)) for name in names.split()}, ndarray=Array, float64=np.float64
    )
    module.cuda, module.byte_bounds = SimpleNamespace(Device=Device), on_device(np.lib.array_utils.byte_bounds)
    module.asarray = on_device(np.array)
    monkeypatch.setitem(sys.modules, "cupy", module)
    monkeypatch.delitem(sys.modules, "oplab.checker.backends.cupy", raising=False)
    with settings.using(isolate=False):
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
