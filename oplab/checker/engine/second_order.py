"""Second derivatives. The backward is taken as a function of the inputs and the upstream gradient, and its own
backward is judged as any other is."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from oplab.checker.backends.adapter import Adapter
from oplab.checker.backends.protocol import Backend
from oplab.checker.engine.backward import NO_GRADIENT, GradientTrial
from oplab.checker.engine.reference import Reference
from oplab.checker.engine.trial import Callables
from oplab.checker.execute.runner import Runner
from oplab.checker.execute.watch import Stage
from oplab.checker.judge.claim import Gradients
from oplab.checker.judge.evidence import Evidence
from oplab.checker.model.domain import guess_domain
from oplab.checker.model.example import Example
from oplab.checker.model.failure import SECOND_ORDER, Fault
from oplab.nesting import leaves
from oplab.operators.kernel import Hook, Kernel


def judge_second_order(first: GradientTrial, gradients: Gradients, evidence: Evidence) -> None:
    case, example, watch = first.case, first.example, first.runner.watch
    assert case.second_order
    target = case.second_order.function
    assert isinstance(target, Adapter)
    places = [at for at, leaf in enumerate(leaves(example.inputs)) if isinstance(leaf, np.ndarray)]
    wanted = [place for place, gradient in zip(places, gradients, strict=True) if gradient is not None]
    count = len(example.inputs)
    frozen = [at for at in range(count) if not set(_places_of(example, at)) & set(wanted)]

    adapter = _gradient_of(target.backend, target.outputs, count, wanted, frozen)
    attributes = case.second_order.attributes
    derived = replace(
        case,
        kernel=Kernel(Hook(adapter, attributes), writes=False),
        backward=Hook(adapter.backward, attributes),
        output_types=None,
        reference_backward=None,
        mutates=frozenset(),
    )
    reference = first.code.reference
    if reference is not None:
        function = _gradient_of(reference.backend, reference.outputs, count, wanted, frozen)
        reference = Reference(Hook(function, reference.hook.attributes), watch, Stage.REFERENCE, derived)
    trial = GradientTrial(Callables(derived, Runner(derived, watch), reference), _with_upstream(example), first.scope)
    if trial.run_reference():  # It has no derivative. The first one has passed, so that serves.
        trial.code.reference, trial.oracle = None, None
    try:
        trial.call_forward()
        seconds = trial.call_backward()
        if all(each is None for each in seconds):
            evidence.skipped[NO_GRADIENT] += bool(example.size)
        elif all(np.isfinite(each).all() for each in leaves(trial.result)):
            # What the first derivative does not depend on has a second of zero.
            chosen = [*(gradient is not None for gradient in gradients), *[True] * (len(seconds) - len(gradients))]
            triples = zip(seconds, trial.example.arrays, chosen, strict=True)
            trial.judge_for(
                [np.zeros_like(x) if each is None and is_chosen else each for each, x, is_chosen in triples]
            ).judge(evidence)
    except Fault as fault:
        details = {name: value for name, value in fault.details.items() if name != "position"}
        raise Fault(fault.kind, SECOND_ORDER + fault.message, **details) from None


def _places_of(example: Example, argument: int) -> range:
    start = len(leaves(example.inputs[:argument]))
    return range(start, start + len(leaves(example.inputs[argument])))


def _gradient_of(
    backend: Backend, outputs: Callable[..., list[Any]], count: int, wanted: Sequence[int], frozen: Sequence[int]
) -> Adapter:
    def gradient(*arguments: Any, **attrs: Any) -> list[Any]:
        return backend.pullback(partial(outputs, **attrs), arguments[:count], wanted, list(arguments[count:]))

    return Adapter("check", backend, gradient, frozen)


def _with_upstream(example: Example) -> Example:
    upstream = [np.ascontiguousarray(each).reshape(each.shape) for each in example.upstream or () if each is not None]
    names = ["upstream"] if len(upstream) == 1 else [f"upstream[{at}]" for at in range(len(upstream))]
    domain = replace(example.domain, roles=(*example.roles, *guess_domain(upstream, names).roles), opaque=True)
    return Example(*example.inputs, *upstream, attrs=example.attrs, _domain=domain)
