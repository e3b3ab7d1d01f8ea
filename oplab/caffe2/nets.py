"""Building operators and nets by name."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from oplab.caffe2 import table
from oplab.caffe2.backward import REGISTERED, BackwardPass, gradient_of
from oplab.caffe2.errors import unsupported
from oplab.caffe2.messages import data_type_of, make_argument, make_operator
from oplab.caffe2.proto.caffe2_pb2 import Argument, DeviceOption, NetDef, OperatorDef
from oplab.caffe2.rows import Gradient, GradientMaker, GradientSlice
from oplab.caffe2.scopes import CurrentDeviceScope, CurrentNameScope
from oplab.caffe2.workspaces import as_tensor, name_of


class BlobReference:
    """A blob's full name. If it came from a net, `blob.Relu()` adds an operator that reads it to that net."""

    def __init__(self, name: Any, net: Net | None = None) -> None:
        self._name, self._net = name_of(name), net
        self.meta: Any = None

    def __hash__(self) -> int:
        return hash(self._name)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, str | bytes | BlobReference) and self._name == name_of(other)

    def __str__(self) -> str:
        return self._name

    def __repr__(self) -> str:
        return f'BlobReference("{self._name}")'

    def __add__(self, suffix: str) -> BlobReference:
        return BlobReference(self._name + suffix, self._net)

    def __radd__(self, prefix: str) -> BlobReference:
        return BlobReference(prefix + self._name, self._net)

    def Net(self) -> Net | None:
        return self._net

    def GetNameScope(self) -> str:
        return self._name[: self._name.rfind("/") + 1]

    def GetUnscopedName(self) -> str:
        return self._name.rpartition("/")[2]

    def __getattr__(self, kind: str) -> Callable[..., Any]:
        if kind.startswith("_") or self._net is None:
            raise AttributeError(f"{kind}: only a blob that came from a net can add an operator to it")
        add = getattr(self._net, kind)
        return lambda inputs=None, *args, **kwargs: add([self, *_references(inputs)], *args, **kwargs)


def ScopedName(name: Any) -> str:
    return CurrentNameScope() + name_of(name)


def ScopedBlobReference(name: Any, net: Net | None = None) -> BlobReference:
    return BlobReference(ScopedName(name), net)


def _references(blobs: Any, net: Net | None = None) -> list[BlobReference]:
    """A name is taken to lie in the current name scope, and a reference is taken as it is."""
    listed = [] if blobs is None else blobs if isinstance(blobs, list | tuple) else [blobs]
    if not all(isinstance(blob, str | bytes | BlobReference) for blob in listed):
        raise TypeError(f"{blobs!r} does not name blobs; pass a name, a BlobReference, or a list of them")
    return [blob if isinstance(blob, BlobReference) else ScopedBlobReference(blob, net) for blob in listed]


def CreateOperator(
    operator_type: str,
    inputs: Any,
    outputs: Any,
    name: str = "",
    control_input: Any = None,
    device_option: DeviceOption | None = None,
    arg: Iterable[Argument] | None = None,
    engine: str | None = None,
    debug_info: str | None = None,
    **kwargs: Any,
) -> OperatorDef:
    """Any type may be named. Whether it is supported is asked when it runs."""
    seed = kwargs.pop("random_seed", None)
    op = make_operator(operator_type, map(str, _references(inputs)), map(str, _references(outputs)))
    option = CurrentDeviceScope() if device_option is None else device_option
    arguments = [*(arg or ()), *(make_argument(key, value) for key, value in kwargs.items() if value is not None)]
    controls = map(str, _references(control_input))
    op.MergeFrom(
        OperatorDef(
            name=name, control_input=controls, device_option=option, arg=arguments, engine=engine, debug_info=debug_info
        )
    )
    if seed is not None:
        op.device_option.random_seed = seed
    return op


def _each_blob(convert: Callable[[Any], Any], gradient: Any) -> Any:
    if isinstance(gradient, tuple):
        return GradientSlice(*map(convert, gradient))
    return None if gradient is None else convert(gradient)


class GradientRegistry:
    @staticmethod
    def RegisterGradient(op_type: str) -> Callable[[GradientMaker], GradientMaker]:
        """Decorates `f(op, g_output)`, which returns the gradient operators and a gradient or `None` per input."""

        def register(maker: GradientMaker) -> GradientMaker:
            def in_plain_names(op: OperatorDef, grads: Any) -> Any:
                made, results = maker(op, grads)
                return made, [_each_blob(name_of, each) for each in results]

            REGISTERED[op_type] = in_plain_names
            return maker

        return register

    @staticmethod
    def GetGradientForOp(op: OperatorDef, g_output: Iterable[Any]) -> tuple[list[OperatorDef], list[Gradient]]:
        return gradient_of(op, [_each_blob(name_of, each) for each in g_output])

    @staticmethod
    def GetBackwardPass(
        operators: Iterable[OperatorDef], ys: Any, ys_generate_gradient: bool = False
    ) -> tuple[list[OperatorDef], dict[BlobReference, Any]]:
        if not isinstance(ys, Mapping | list | tuple):
            raise TypeError(f"ys is {ys!r}; pass a list of blobs, or a dict from blobs to their gradients")
        given = ys if isinstance(ys, Mapping) else dict.fromkeys(ys)
        backward = BackwardPass(list(operators), {name_of(y): _each_blob(name_of, each) for y, each in given.items()})
        found = {BlobReference(name): _each_blob(BlobReference, each) for name, each in backward.gradients.items()}
        return backward.operators, found


def _numbered(stem: str, first: int) -> Iterable[str]:
    return itertools.chain([stem], (f"{stem}_{count}" for count in itertools.count(first)))


class Net:
    """A `NetDef` under construction. Each supported operator is a method: `net.Relu("x", "y")`."""

    _names: dict[str, Iterable[str]] = {}  # noqa: RUF012  (shared on purpose: a net's name is unique in the process)
    _taken: set[str] = set()  # noqa: RUF012

    def __init__(self, name_or_proto: str | NetDef, inplace: bool = False) -> None:
        if isinstance(name_or_proto, NetDef):
            self._proto = name_or_proto if inplace else NetDef.FromString(name_or_proto.SerializeToString())
        else:
            self._proto = NetDef(name=name_or_proto)
        stem = self._proto.name
        self._proto.name = next(n for n in Net._names.setdefault(stem, _numbered(stem, 1)) if n not in Net._taken)
        Net._taken.add(self._proto.name)
        self._defined: set[str] | None = None
        self._unnamed = itertools.count()

    def Proto(self) -> NetDef:
        self._defined = None  # The caller may edit it.
        return self._proto

    def Name(self) -> str:
        return self._proto.name

    __str__ = Name

    def _blobs(self) -> set[str]:
        if self._defined is None:
            self._defined = {*self._proto.external_input, *(name for op in self._proto.op for name in op.output)}
        return self._defined

    def BlobIsDefined(self, blob: Any) -> bool:
        return name_of(blob) in self._blobs()

    def GetBlobRef(self, blob_name: Any) -> BlobReference:
        if not self.BlobIsDefined(blob_name):
            raise KeyError(f"net {self.Name()!r} has no blob named {name_of(blob_name)!r}")
        return BlobReference(blob_name, self)

    def NextName(self, prefix: str | None = None, output_id: int | None = None) -> str:
        if not prefix:
            return f"{self.Name()}_blob_{next(self._unnamed)}"
        suffix = "" if output_id is None else f":{output_id}"
        names = (name + suffix for name in _numbered(f"{self.Name()}/{prefix}", 2))
        return next(name for name in names if not self.BlobIsDefined(ScopedName(name)))

    def AddExternalInput(self, *inputs: Any) -> Any:
        self._proto.external_input.extend(map(name_of, inputs))
        self._blobs().update(map(name_of, inputs))
        return _bare([BlobReference(blob, self) for blob in inputs])

    def AddExternalOutput(self, *outputs: Any) -> None:
        self._proto.external_output.extend([str(self.GetBlobRef(blob)) for blob in outputs])

    AddExternalInputs, AddExternalOutputs = AddExternalInput, AddExternalOutput

    @property
    def external_inputs(self) -> list[BlobReference]:
        return [BlobReference(name, self) for name in self._proto.external_input]

    @property
    def external_outputs(self) -> list[BlobReference]:
        return [BlobReference(name, self) for name in self._proto.external_output]

    def AddGradientOperators(self, ys: Any, skip: int = 0) -> dict[BlobReference, Any]:
        operators, gradients = GradientRegistry.GetBackwardPass(self._proto.op[skip:], ys)
        self.Proto().op.extend(operators)
        return gradients

    def Const(self, array: Any, blob_out: Any = None, dtype: Any = None) -> BlobReference:
        from oplab.caffe2.table.basics import GIVEN_FILLS

        array = as_tensor(np.asarray(array, dtype))
        array = array.astype("float32") if array.dtype.kind == "f" else array
        kind = GIVEN_FILLS.get(data_type_of(array.dtype), "GivenTensorIntFill")
        return self._add(kind, [], blob_out, shape=array.shape, values=array)

    def _add(self, kind: str, inputs: Any, outputs: Any = None, **kwargs: Any) -> Any:
        if outputs is None:
            outputs = self.NextName(kind)
        elif isinstance(outputs, int):
            outputs = [self.NextName(kind, position) for position in range(outputs)]
        op = CreateOperator(kind, inputs, outputs, **kwargs)
        self.AddExternalInput(*(name for name in dict.fromkeys(op.input) if not self.BlobIsDefined(name)))
        self._proto.op.append(op)
        self._blobs().update(op.output)
        return _bare([BlobReference(name, self) for name in op.output])

    def __getattr__(self, kind: str) -> Callable[..., Any]:
        if kind.startswith("_") or kind not in table.entries():
            raise AttributeError(unsupported(f"Net.{kind}"))
        return lambda *args, **kwargs: self._add(kind, *args, **kwargs)


def _bare(blobs: list[BlobReference]) -> Any:
    return tuple(blobs) if len(blobs) > 1 else next(iter(blobs), None)
