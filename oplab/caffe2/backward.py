"""Names the gradient blobs of a list of operators, and puts their gradient operators in order. It computes nothing."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from oplab.caffe2 import table
from oplab.caffe2.errors import Caffe2Error
from oplab.caffe2.lowering import blaming
from oplab.caffe2.messages import make_operator
from oplab.caffe2.proto.caffe2_pb2 import OperatorDef
from oplab.caffe2.rows import Gradient, GradientMaker, GradientSlice
from oplab.caffe2.wiring import Made, gradient_name

REGISTERED: dict[str, GradientMaker] = {}
"""The users' own, which come before the table's."""


def gradient_of(op: OperatorDef, grads: Sequence[Gradient]) -> Made:
    with blaming(op):
        maker = REGISTERED.get(op.type) or table.find(op.type).gradient
        if maker is None:
            raise Caffe2Error("it has no gradient; put StopGradient after it")
        if len(grads) != len(op.output):
            raise Caffe2Error(f"{len(grads)} gradients were given; pass one, or None, for each output")
        made, results = maker(op, grads)
        return [made] if isinstance(made, OperatorDef) else list(made or ()), list(results)


def _blobs(gradients: Iterable[Gradient]) -> list[str]:
    return [name for each in gradients if each for name in (each if isinstance(each, GradientSlice) else [each])]


class BackwardPass:
    """`operators` give the `gradients`, by blob, of the blobs `ys`. Where a `y` has no gradient given, it is ones."""

    def __init__(self, forward: Sequence[OperatorDef], ys: Mapping[str, Gradient]) -> None:
        self.operators: list[OperatorDef] = []
        self.gradients: dict[str, Gradient] = {}
        self._parts: defaultdict[str, list[Gradient]] = defaultdict(list)
        self._held: Counter[str] = Counter()
        """The gradient blobs that are still to be read, which nothing may overwrite."""
        self._overwritten: set[str] = set()
        for y, given in ys.items():
            if given is None:
                given = f"{y}_autogen_grad"
                self.operators.append(make_operator("ConstantFill", [y], [given], value=1.0))
            self._add(y, given)
        for op, completed in reversed(list(zip(forward, _first_reads(forward), strict=True))):
            self._visit(op)
            self._overwritten.update(op.output)
            for name in completed:
                with blaming(op):
                    self._accumulate(name, op)

    def _add(self, name: str, gradient: Gradient) -> None:
        self._parts[name].append(gradient)
        self._held.update(_blobs([gradient]))
        self.gradients[name] = gradient

    def _take(self, name: str) -> list[Gradient]:
        parts = self._parts.pop(name, [])
        self._held.subtract(_blobs(parts))
        return parts

    def _visit(self, op: OperatorDef) -> None:
        grads = [next(iter(self._take(name)), None) for name in op.output]
        if not any(grads):
            return
        made, results = gradient_of(op, grads)
        read = {*(name for each in made for name in each.input), *_blobs(results)} - set(_blobs(grads))
        if stale := read & {*op.input, *op.output} & self._overwritten:
            with blaming(op):
                raise Caffe2Error(f"its gradient reads {min(stale)!r}, which a later operator overwrites; rename one")
        self.operators += made
        claims = Counter(results)
        # What is passed on unwritten is held first, so that no output can land on it.
        writers = {
            name: [(each, at) for each in made for at, out in enumerate(each.output) if out == name] for name in claims
        }
        for name, gradient in sorted(zip(op.input, results, strict=True), key=lambda pair: bool(writers[pair[1]])):
            if isinstance(gradient, str) and writers[gradient]:
                wanted, gradient = gradient, self._free(gradient)
                if claims[wanted] > 1:
                    writer, at = writers[wanted].pop(0)
                    writer.output[at] = gradient
                else:
                    _rename(made, wanted, gradient)
            elif isinstance(gradient, GradientSlice) and any(gradient.values in each.output for each in made):
                _rename(made, gradient.values, values := self._free(gradient.values))
                gradient = GradientSlice(gradient.indices, values)
            if gradient:
                self._add(name, gradient)

    def _free(self, wanted: str) -> str:
        names = itertools.chain([wanted], (f"_{wanted}_autosplit_{count}" for count in itertools.count()))
        return next(name for name in names if not self._held[name])

    def _accumulate(self, name: str, op: OperatorDef) -> None:
        if len(self._parts[name]) < 2:
            return
        parts, stem = self._take(name), gradient_name(name)
        slices = [part for part in parts if isinstance(part, GradientSlice)]
        total: Gradient
        if not slices:
            total = self._free(stem)
            made = [make_operator("Sum", sorted(_blobs(parts), key=lambda part: part != total), [total])]
        elif len(slices) == len(parts):
            total = GradientSlice(self._free(f"{stem}_indices_concat"), self._free(f"{stem}_values_concat"))
            made = [
                make_operator("Concat", blobs, [joined, f"{joined}_split"], axis=0)
                for joined, blobs in zip(total, zip(*slices, strict=True), strict=True)
            ]
        else:
            raise Caffe2Error(f"{name!r} gets both sparse and dense gradients; pass dense_gradient=True to Gather")
        for each in made:
            each.device_option.CopyFrom(op.device_option)
            each.device_option.extra_info.append("is_auto_gen_sum_ops:1")
        self.operators += made
        self._add(name, total)


def _first_reads(forward: Sequence[OperatorDef]) -> list[list[str]]:
    """For each operator, the blobs that it is the first to read since they were written."""
    read: set[str] = set()
    firsts = []
    for op in forward:
        firsts.append([name for name in dict.fromkeys(op.input) if name not in read])
        read.update(op.input)
        read.difference_update(op.output)
    return firsts


def _rename(operators: list[OperatorDef], old: str, new: str) -> None:
    """Renames a blob from where it is first written."""
    is_written = False
    for op in operators:
        if is_written:
            op.input[:] = [new if name == old else name for name in op.input]
        is_written |= old in op.output
        op.output[:] = [new if name == old else name for name in op.output]
