"""Bare functions and a framework's own arrays, as adapters and NumPy's arrays."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from oplab.checker.backends import lookup
from oplab.checker.backends.adapter import Adapter, Placed
from oplab.checker.backends.c_functions import CFunction, is_c_function
from oplab.checker.backends.numpy.backend import NUMPY
from oplab.checker.backends.protocol import Backend, map_arrays
from oplab.checker.model.case import Calling
from oplab.checker.model.constants import RESIDENT
from oplab.checker.model.example import Example, is_tensor
from oplab.checker.model.report import Counterexample
from oplab.checker.model.resident import Resident
from oplab.checker.resolve.outputs import output_count
from oplab.checker.resolve.request import Request
from oplab.errors import DefinitionError
from oplab.graph import Graph
from oplab.layout import Layout
from oplab.nesting import leaves, map_leaves, with_records, without_records
from oplab.operators import Operator
from oplab.types import TensorType, is_inexact


def with_adapters(request: Request) -> tuple[Request, Calling | None]:
    """A request whose functions all take NumPy's arrays, and how the bare ones among them are called."""
    inputs = [request.inputs] if is_tensor(request.inputs) else request.inputs
    given = inputs._calling if isinstance(inputs, Counterexample) else _calling_of(inputs, request.attrs or {})
    if given and not isinstance(inputs, Counterexample):
        inputs, request = _as_arrays(inputs, request, given.keywords)
    elif isinstance(inputs, list | tuple):
        inputs = [_fetched(each) if isinstance(each, np.ndarray) else each for each in inputs]
    out = request.out if callable(request.out) else map_leaves(_as_type, request.out)
    request = replace(request, inputs=inputs, out=out)
    if is_c_function(request.target):
        function = CFunction(
            request.target, request.launch, returns=request.out is None and request.mutates in ((), [])
        )
        request = replace(request, target=function, launch=None, layouts=request.layouts or "C")
    own = [each for each in map(_library, (request.target, request.reference)) if each in lookup.FRAMEWORKS]
    if not given and not own:
        return request, None
    framework = given.framework if given else own[0]
    backend = lookup.backend_named(framework, _device(request, framework, given))
    calling = replace(given or Calling(framework, ""), device=str(backend.device or ""))
    return _wrapped(request, backend, calling, is_given=given is not None)


def with_tied_modules(request: Request) -> Request:
    modules = sys.modules.get("oplab.checker.backends.pytorch.modules")
    if not modules or not all(isinstance(each, modules.TorchModule) for each in (request.target, request.reference)):
        return request
    target, reference = modules.tied(request.target, request.reference)
    return replace(request, target=target, reference=reference)


def arguments_of(example: Example, calling: Calling) -> tuple[Any, ...]:
    """An example's inputs as a bare function gets them."""
    backend = lookup.backend_named(calling.framework, calling.device or None)
    return tuple(without_records(map_arrays(lambda x: backend.native(Layout.of(x).place(x)), example.inputs)))


# Arrays


def _calling_of(inputs: Any, attrs: Mapping[str, Any]) -> Calling | None:
    if isinstance(inputs, Example):
        inputs, attrs = inputs.inputs, {**inputs.attrs, **attrs}
    if not isinstance(inputs, list | tuple):
        return None
    named = {name: with_records(each, is_tensor) for name, each in attrs.items()}
    keywords = [name for name, each in named.items() if any(map(is_tensor, leaves(each)))]
    flat = leaves([with_records(list(inputs), is_tensor), *map(named.get, keywords)])
    if not (backends := [each for each in map(lookup.backend_of, flat) if each is not NUMPY]):
        return None
    if len(names := sorted({each.name for each in backends})) > 1:
        raise DefinitionError(f"check: the inputs hold arrays of {' and of '.join(names)}; convert them to one kind")
    devices = [str(each.device) for each in backends]
    return Calling(
        names[0],
        next((each for each in devices if not each.startswith("cpu")), devices[0]),
        {name: len(inputs) + at for at, name in enumerate(keywords)},
        tuple(at for at, leaf in enumerate(flat) if getattr(leaf, "requires_grad", False)),
    )


def _as_arrays(inputs: Any, request: Request, keywords: Mapping[str, int]) -> tuple[Any, Request]:
    """Those that are passed by keyword follow the others."""

    def converted(arguments: Any, attrs: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        nested = with_records([*arguments, *(attrs[name] for name in keywords)], is_tensor)
        arrays = [map_leaves(_fetched, each) if any(map(is_tensor, leaves(each))) else each for each in nested]
        return arrays, {name: each for name, each in attrs.items() if name not in keywords}

    def example(given: Example) -> Example:
        arguments, attrs = converted(given.inputs, {**given.attrs, **(request.attrs or {})})
        upstream = map_leaves(_on_host, given.upstream)
        earlier = given.earlier and example(given.earlier).on_host()
        return Example(*arguments, attrs=attrs, upstream=upstream, earlier=earlier, ranges=given.ranges)

    others = {name: each for name, each in (request.attrs or {}).items() if name not in keywords}
    result = example(inputs) if isinstance(inputs, Example) else converted(inputs, request.attrs or {})[0]
    return result, replace(request, attrs=others or None)


def _fetched(value: Any) -> Any:
    if not is_tensor(value):
        return value
    backend = lookup.backend_of(value)
    dtype = backend.dtype_of(value)
    if np.prod(value.shape) > RESIDENT and is_inexact(dtype) and dtype.kind != "c":
        with backend.on_device():
            return Resident.of(backend, backend.result(value))
    return value if backend is NUMPY else _on_host(value)


def _on_host(value: Any) -> Any:
    backend = lookup.backend_of(value)
    return value if backend is NUMPY else backend.layout_of(value).place(backend.fetch(value))


def _as_type(declared: Any) -> Any:
    backend = lookup.backend_of(declared)
    return declared if backend is NUMPY else TensorType(backend.dtype_of(declared), tuple(declared.shape))


# Functions


def _library(function: Any) -> str | None:
    """`"numpy"` for whatever takes NumPy's arrays as it is; `None` if that cannot be told."""
    is_ours = function is None or isinstance(function, Adapter | Operator | Graph | CFunction)
    return "numpy" if is_ours else lookup.library_of(function)


def _device(request: Request, framework: str, given: Calling | None) -> Any:
    if request.device and not isinstance(request.target, Operator | Graph):
        return request.device
    if given:
        return given.device or None
    if framework != "torch":
        return None
    import torch

    if isinstance(request.target, torch.nn.Module) and (first := next(request.target.parameters(), None)) is not None:
        return first.device
    wants_gpu = lookup.launches_triton(request.target) and os.environ.get("TRITON_INTERPRET") != "1"
    return "cuda" if wants_gpu and torch.cuda.is_available() else None


def _wrapped(request: Request, backend: Backend, calling: Calling, is_given: bool) -> tuple[Request, Calling | None]:
    """Given arrays decide what a plain function gets. Beside descriptions, the libraries that it uses do."""

    def library(function: Any) -> str:
        if own := _library(function):
            return own
        return backend.name if is_given or lookup.libraries_used(function) != {"numpy"} else "plain"

    def adapter(function: Any, name: str) -> Any:
        if name not in lookup.FRAMEWORKS:
            return function.with_keywords(calling.keywords) if isinstance(function, Adapter) else function
        own = backend if name == backend.name else lookup.backend_named(name)
        return lookup.adapter_on(own, function).with_keywords(calling.keywords)

    libraries = library(request.target), library(request.reference)
    if lookup.is_triton_kernel(request.target):
        request = _with_bare_kernel(request)
    target, reference = map(adapter, (request.target, request.reference), libraries)
    if isinstance(target, Adapter):
        target = target.changed(owed=calling.owed)

    def placed(function: Any, owner: Any, name: str) -> Any:
        return Placed(owner.backend, function) if function is not None and name in lookup.FRAMEWORKS else function

    request = replace(
        request,
        target=target,
        reference=reference,
        backward=placed(request.backward, target, libraries[0]),
        reference_backward=placed(request.reference_backward, target, libraries[0]),
        device=None if libraries[0] in lookup.FRAMEWORKS else request.device,
    )
    return request, None if "plain" in libraries else calling


def _with_bare_kernel(request: Request) -> Request:
    from oplab.checker.backends.pytorch.triton.bare import BareKernel

    inputs, like = request.inputs, request.like
    if isinstance(inputs, Counterexample):
        inputs = inputs.example
    if isinstance(inputs, Example | list | tuple):
        count = len(inputs.inputs if isinstance(inputs, Example) else inputs)
    else:
        count = sum(not like.is_optional(at) for at in range(len(like.input_names))) if like else 1
    writes = request.out is not None or (like is not None and request.mutates in ((), []))
    outputs = (output_count(request.out) or 1) if writes else 0
    known = [*(request.attrs or {}), *getattr(inputs, "attrs", ()), *(like.attributes if like else ())]
    attributes = [name for name in dict.fromkeys(known) if name in request.target.arg_names or not like]
    kernel = BareKernel(request.target, request.launch, count + outputs, attributes)
    # `like=` takes the outputs' types from the operator, and only their number from `out=`.
    out = "" if writes and request.out is None else request.out
    return replace(request, target=kernel, launch=None, out=out, layouts=request.layouts or "C")
