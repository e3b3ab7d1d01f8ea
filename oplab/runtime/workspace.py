"""Named arrays, and operators and graphs run on them by name."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from oplab.display import Displayed
from oplab.errors import DefinitionError, DTypeError, InputError
from oplab.graph import Graph
from oplab.graph.names import suggest
from oplab.nesting import leaves, map_leaves
from oplab.operators import Operator, registry
from oplab.operators.operands import as_operands, nest
from oplab.runtime import devices, eager, execution, timings
from oplab.runtime.devices import DeviceArray
from oplab.runtime.execution import Step
from oplab.runtime.timings import Timings
from oplab.slots import Slot
from oplab.types import BFLOAT16, TensorType, unmasked

Names = str | Sequence[Any] | Mapping[str, str] | None

save_blobs = Slot()
"""Takes arrays by name, and a path."""
load_blobs = Slot()
"""Takes a path, and gives arrays by name."""


class MissingBlobError(InputError, KeyError):
    __str__ = InputError.__str__  # KeyError would put the message in quotes.


class Workspace(Displayed):
    """Arrays by name, called blobs. Arrays are copied in and out, and a run that fails changes none of them.

    >>> import numpy as np, oplab
    >>> workspace = oplab.Workspace()
    >>> workspace.feed("x", np.float32([-1, 2]))
    >>> workspace.run("relu", "x", "y")
    >>> workspace.fetch("y")
    array([0., 2.], dtype=float32)
    """

    def __init__(self, blobs: Mapping[str, Any] | None = None, *, parent: Workspace | None = None) -> None:
        self.parent = parent
        self._blobs: dict[str, Any] = {}
        self._buffers: dict[str, list[tuple[Any, TensorType, str]]] = {}
        for name, array in (blobs or {}).items():
            self.feed(name, array)

    # Blobs

    def feed(self, name: str, array: Any, *, device: str | None = None) -> None:
        """Stores a copy of `array`, on `device` if one is named. An array on a GPU is shared, and never written."""
        _require_name(name)
        if type(array) is not np.ndarray and (type(array) is DeviceArray or hasattr(array, "__cuda_array_interface__")):
            self._blobs[name] = devices.to_device(array, device or devices.as_array(array).device)
            return
        try:
            blob = np.array(unmasked(array), order="C")
        except ValueError as error:
            raise InputError(f"blob {name!r} cannot be made into an array: {error}") from None
        if blob.dtype.kind not in "biufcS" and blob.dtype != BFLOAT16:
            raise DTypeError(f"blob {name!r} would have the dtype {blob.dtype}; feed booleans, numbers or byte strings")
        blob = blob if blob.dtype.isnative else blob.astype(blob.dtype.newbyteorder("="))
        self._blobs[name] = blob if device is None else devices.to_device(blob, device)

    def fetch(self, name: str, *, device: str = "cpu") -> Any:
        """A copy of a blob: a NumPy array wherever the blob is, unless another device is named."""
        blob = self._find(name)
        return blob.copy() if blob.device == device else devices.to_device(blob, device)

    def view(self, name: str) -> np.ndarray:
        """A blob itself if it is on the CPU, read-only. A later run may reuse its memory, so `fetch` to keep it."""
        view = np.asarray(self._find(name)).view()
        view.setflags(write=False)
        return view

    def remove(self, name: str) -> None:
        """Removes one of this workspace's own blobs."""
        if name not in self._blobs:
            self._find(name)
            raise MissingBlobError(f"blob {name!r} belongs to a parent workspace; remove it there")
        del self._blobs[name]
        self._buffers.pop(name, None)

    __setitem__, __getitem__, __delitem__ = feed, fetch, remove

    @property
    def types(self) -> dict[str, TensorType]:
        """The type of every blob that can be fetched, a parent's included."""
        return {name: TensorType.of(self._find(name)) for name in self}

    @property
    def devices(self) -> dict[str, str]:
        """Where each blob is: where it was fed, or where the operator that wrote it ran."""
        return {name: self._find(name).device for name in self}

    def __iter__(self) -> Iterator[str]:
        return iter({name: None for scope in reversed(list(self._scopes())) for name in scope._blobs})

    def __contains__(self, name: object) -> bool:
        return any(name in scope._blobs for scope in self._scopes())

    def _scopes(self) -> Iterator[Workspace]:
        scope: Workspace | None = self
        while scope is not None:
            yield scope
            scope = scope.parent

    def _find(self, name: str) -> Any:
        _require_name(name)
        if name in self._blobs:
            return self._blobs[name]
        for scope in self._scopes():
            if name in scope._blobs:
                return scope._blobs[name]
        raise MissingBlobError(f"the workspace has no blob named {name!r}; {suggest(name, self, 'feed it first')}")

    def reset(self) -> None:
        """Removes this workspace's own blobs, and frees their memory."""
        self._blobs.clear()
        self._buffers.clear()

    def child(self) -> Workspace:
        """A workspace that reads this one's blobs, as they are at the time, and keeps what it writes to itself."""
        return Workspace(parent=self)

    @contextmanager
    def temporary(self) -> Iterator[Workspace]:
        """A child that is reset when the `with` block ends."""
        child = self.child()
        try:
            yield child
        finally:
            child.reset()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes every blob that can be fetched, for `Workspace.load` or `oplab.load`."""
        save_blobs.call({name: self.view(name) for name in self}, path)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Workspace:
        return cls(load_blobs.call(path))

    # Running

    def run(
        self,
        target: Graph | Operator | str,
        /,
        inputs: Names = None,
        outputs: Names = None,
        *,
        device: str | None = None,
        **attrs: Any,
    ) -> None:
        """Runs an operator or a graph on the blobs named `inputs`, and stores the results as `outputs`.

        An output may be an input too, or `None` to drop it. For a graph, both default to its own names, and may be
        mappings from some of those to other blobs.
        """
        if isinstance(target, Graph):
            if attrs:
                raise InputError(f"a graph has no attributes, got {min(attrs)!r}; feed it as a blob")
            names = _blob_names(target.output_names, outputs, "outputs")
            if outputs is not None or len(set(names)) < len(names):  # A graph's own names are valid, and may be many.
                _output_names(names)
            arrays = self._graph_inputs(target, inputs)
            results = execution.run(target, arrays, device, lambda at, type_, on: self._spare(names[at], type_, on))
        else:
            names = _output_names(_listed(outputs))
            results = self._run_operator(target, _listed(inputs), names, attrs, device)
        for name, result in zip(names, results, strict=False):
            if name is not None:
                self._blobs[name] = result

    def steps(self, graph: Graph, inputs: Names = None, *, device: str | None = None) -> Iterator[Step]:
        """Runs a graph one node at a time on copies of the blobs, and stores nothing."""
        return graph.steps(*[array.copy() for array in self._graph_inputs(graph, inputs)], device=device)

    def profile(self, graph: Graph, inputs: Names = None, *, runs: int = 10, device: str | None = None) -> Timings:
        """Times each node over `runs` planned runs, after one to warm up, and stores nothing."""
        return timings.measure(graph, self._graph_inputs(graph, inputs), device, runs)

    def _graph_inputs(self, graph: Graph, inputs: Names) -> list[np.ndarray]:
        return [self._find(name) for name in _blob_names([value.name for value in graph.inputs], inputs, "inputs")]

    def _run_operator(
        self, target: Operator | str, inputs: list[Any], names: list[Any], attrs: dict[str, Any], device: str | None
    ) -> list[np.ndarray]:
        operator = registry.lookup(target) if isinstance(target, str) else target
        if not isinstance(operator, Operator):
            raise DefinitionError(f"{target!r} is neither an operator nor a graph; use @oplab.op or oplab.trace")
        if not names:
            raise InputError(f"{operator.name}: name the blobs to write, as in run({operator.key!r}, {inputs}, 'y')")
        arrays, attrs = operator.bind(tuple([map_leaves(self._find, each) for each in nest(operator, inputs)]), attrs)
        blobs = leaves(arrays)
        remaining = iter(names)

        def allocate(operator: Operator, type_: TensorType, device: str) -> Any:
            if None in type_.shape:
                return eager.allocate(operator, type_)
            return self._spare(next(remaining, None), type_, device)

        run = eager.run_anywhere if DeviceArray in map(type, blobs) else eager.run

        try:
            results = leaves(run(operator, as_operands(operator, arrays), attrs, device, allocate))
        except Exception as error:
            error.add_note(f"while running {operator.name} on the blobs {inputs}")
            raise
        if len(names) > len(results):
            raise InputError(f"{operator.name} gives {len(results)} output(s), which cannot be named {names}")
        return [eager.detached(result, blobs) for result in results]

    def _spare(self, name: str | None, type_: TensorType, device: str) -> Any:
        """An array to write a blob's next value into. Each name has up to two, which take turns at being the blob."""
        blob, buffers = self._blobs.get(name or ""), self._buffers.get(name or "", ())
        for buffer, its_type, its_device in buffers:
            if buffer is not blob and (its_type is type_ or its_type == type_) and its_device == device:
                return buffer
        spare = devices.empty(type_, device)
        if name is not None:
            self._buffers[name] = [(spare, type_, device), *(kept for kept in buffers if kept[0] is blob)]
        return spare

    def __repr__(self) -> str:
        return f"Workspace({', '.join(f'{name}: {type_}' for name, type_ in self.types.items())})"


def _require_name(name: object) -> None:
    if not isinstance(name, str) or not name:
        raise InputError(f"a blob's name must be a string that is not empty, got {name!r}")


def _listed(names: Names) -> list[Any]:
    if isinstance(names, str):
        return [names]
    if names is not None and not isinstance(names, list | tuple):
        raise InputError(f"blobs are given by name, or as a list of names, got a {type(names).__name__}")
    return list(names or ())


def _output_names(names: list[Any]) -> list[Any]:
    written = set()
    for name in names:
        if name is not None:
            _require_name(name)
            if name in written:
                raise InputError(f"blob {name!r} would be written twice; give each output a name of its own")
            written.add(name)
    return names


def _blob_names(own: Sequence[str], given: Names, side: str) -> list[Any]:
    """The blobs that stand for a graph's inputs, or for its outputs."""
    if given is None:
        return list(own)
    if isinstance(given, Mapping):
        if unknown := given.keys() - set(own):
            raise InputError(f"{min(unknown)!r} is not one of the graph's {side} ({', '.join(own)})")
        return [given.get(name, name) for name in own]
    if len(names := _listed(given)) != len(own):
        raise InputError(f"the graph's {side} are ({', '.join(own)}), got {names}; name a blob for each")
    return names
