"""A large example as rows along one axis, and the reference on some of them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from oplab.checker.backends.noise import Noise
from oplab.checker.backends.protocol import Backend
from oplab.checker.engine.reference import Reference, unchanged
from oplab.checker.execute.resident import moved
from oplab.checker.judge.oracle import Widening
from oplab.checker.model.example import Example, arrays_in, with_arrays
from oplab.checker.model.failure import NoDerivative
from oplab.checker.model.layouts import arrange_like
from oplab.checker.model.resident import model_of
from oplab.nesting import leaves

SUM, MEAN = "sum", "mean"
Kind = int | str
"""How a result comes from those of the rows: laid along this axis, or as their `SUM` or `MEAN`."""
Rows = slice | np.ndarray


@dataclass(frozen=True)
class Split:
    axes: tuple[int | None, ...]
    """For each array. `None` is one that every row needs whole."""
    length: int = 1
    kinds: tuple[Kind, ...] = ()
    """For each output."""

    def share(self, rows: Rows) -> float:
        return (len(range(self.length)[rows]) if isinstance(rows, slice) else len(rows)) / self.length


def rows_of(array: Any, axis: Kind | None, rows: Rows) -> Any:
    return array[(*[slice(None)] * axis, rows)] if isinstance(axis, int) else array


class RowReference:
    def __init__(self, reference: Reference, example: Example, values: Sequence[Any], source: Backend) -> None:
        """`values` are the example's arrays, as those of the kernel's backend, `source`."""
        self.reference, self.backend, self.example = reference, reference.backend, example
        self.values, self.source = values, source
        self.split = Split((None,) * len(values))
        self.upstream: list[Any] = []
        """For each output, on the kernel's device, once the backward has its turn."""
        written = reference.mutated.names if reference.mutated else ()
        self._is_written = [at in written for at, each in enumerate(example.inputs) for _ in arrays_in(each)]
        self._whole: dict[tuple[int, np.dtype], Any] = {}

    def use(self, split: Split) -> None:
        self.split, self._whole = split, {}

    # Its arguments

    def taken(self, array: Any, axis: Kind | None, rows: Rows) -> Any:
        """Some rows of an array of the kernel's, as one of the reference's."""
        return moved(rows_of(array, axis, rows), self.source, self.backend)

    def on_host(self, array: Any, axis: Kind | None, rows: Rows) -> Any:
        return None if array is None else np.array(self.source.fetch(rows_of(array, axis, rows)))

    def array(self, position: int, rows: Rows, widening: Widening | None = None) -> Any:
        axis = self.split.axes[position]
        key = position, (widening or self.reference.widening)(self.example.arrays[position].dtype)
        if key in self._whole:
            return self._whole[key]
        array = self.backend.cast(self.taken(self.values[position], axis, rows), key[1])
        if axis is None and not self._is_written[position]:
            self._whole[key] = array
        return array

    def arrays(self, rows: Rows, widening: Widening | None = None) -> list[Any]:
        return [self.array(position, rows, widening) for position in range(len(self.values))]

    def upstream_for(self, rows: Rows) -> list[Any]:
        """Of the float outputs. A mean of some rows counts for their share of the whole."""
        found = []
        for grad, kind in zip(self.upstream, self.split.kinds, strict=True):
            if grad is not None:
                wide = self.backend.cast(
                    self.taken(grad, kind, rows), self.reference.widening(self.source.dtype_of(grad))
                )
                found.append(self._weighed(wide, kind, rows))
        return found

    def _weighed(self, array: Any, kind: Kind, rows: Rows) -> Any:
        with self.backend.in_float64():
            return array * self.split.share(rows) if kind == MEAN else array

    # Its results

    def first_outputs(self, rows: Rows) -> list[Any]:
        """As they are for these rows alone. It also finds out whether the reference takes float64."""
        try:
            return self._outputs(self.arrays(rows), None)
        except Exception:
            if self.reference.takes_float64 is not None:
                raise
            outputs = self._outputs(self.arrays(rows, unchanged), None)
            self.reference.takes_float64 = False
            return outputs

    def outputs(self, arrays: Sequence[Any], rows: Rows, noise: Noise | None = None) -> list[Any]:
        """What these rows add to the whole."""
        pairs = zip(self._outputs(arrays, noise), self.split.kinds, strict=True)
        return [self._weighed(each, kind, rows) for each, kind in pairs]

    def _outputs(self, arrays: Sequence[Any], noise: Noise | None) -> list[Any]:
        inputs = with_arrays(self.example.inputs, arrays)
        found = self._call(self.backend.call, self.reference.outputs, inputs, self.example.attrs, noise=noise)
        return [each if hasattr(each, "shape") else self.backend.native(np.asarray(each)) for each in found]

    def gradients(
        self, arrays: Sequence[Any], positions: Sequence[int], upstream: list[Any], noise: Noise | None = None
    ) -> list[Any]:
        places = [at for at, leaf in enumerate(leaves(self.example.inputs)) if arrays_in(leaf)]
        function, inputs = (
            partial(self.reference.outputs, **self.example.attrs),
            with_arrays(self.example.inputs, arrays),
        )
        wanted = [places[position] for position in positions]
        found = self._call(self.backend.differentiate, function, inputs, wanted, upstream, noise=noise)
        if any(each is None for each in found):
            raise NoDerivative
        return list(found)

    def _call(self, method: Any, *arguments: Any, noise: Noise | None) -> Any:
        reference = self.reference
        with self.backend.on_device():
            return reference.watch.call(
                reference.stage, self.example.size, method, *arguments, reference.prepared(noise)
            )

    # Examples on the host

    def cut(self, rows: np.ndarray) -> Example:
        """Those rows as an example of their own."""
        example, axes = self.example, self.split.axes
        arrays = [
            arrange_like(self.on_host(values, axis, rows), model_of(array))
            for values, axis, array in zip(self.values, axes, example.arrays, strict=True)
        ]
        roles = tuple(
            replace(role, axes=tuple("rows" if at == axis else name for at, name in enumerate(role.axes)))
            for role, axis in zip(example.roles, axes, strict=True)
        )
        name = next(role.axes[axis] for role, axis in zip(example.roles, axes, strict=True) if axis is not None)
        domain = example.domain
        if name is None or any(name in role.axes for role in roles):  # Other axes had that size too.
            domain = replace(domain, roles=roles, sizes={**domain.sizes, "rows": len(rows)}, resizer=None)
        else:
            sizes = {**domain.sizes, name: len(rows)}
            revised = domain.resizer.resized(sizes) if domain.resizer else None
            domain = replace(revised[0], opaque=domain.opaque) if revised else replace(domain, sizes=sizes)
        upstream = tuple(self.on_host(g, kind, rows) for g, kind in zip(self.upstream, self.split.kinds, strict=False))
        return example.changed(arrays=arrays, domain=domain, upstream=upstream or None)

    def whole(self) -> Example:
        upstream = tuple(self.on_host(each, None, slice(None)) for each in self.upstream)
        return self.example.on_host().changed(upstream=upstream) if upstream else self.example.on_host()
