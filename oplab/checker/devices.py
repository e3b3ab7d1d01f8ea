"""Which devices a check runs on, and what it takes to call a kernel there."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from oplab_kernels import cuda

from oplab.checker.cuda.calls import DeviceCall
from oplab.checker.cuda.detection import reaches_cuda
from oplab.checker.request import Request
from oplab.checker.subject import Subject
from oplab.errors import DefinitionError, DeviceError
from oplab.graph import Graph
from oplab.operators import Operator
from oplab.operators.kernel import Hook
from oplab.operators.launching import BareKernel, is_cuda_kernel
from oplab.runtime.devices import problem_with, require

SIMULATED_ELEMENTS = 2100
"""Past two blocks of the largest size."""
SIMULATED_EXAMPLES = 60


def devices_for(operator: Operator, request: Request) -> list[str]:
    """Each device that has a kernel. Without a GPU, the simulator stands in for it, but not for the catalogue."""
    if request.device:
        return [request.device]
    found = ["cpu"] if "cpu" in operator.kernels else []
    if "cuda" in operator.kernels and not (operator.built_in and problem_with("cuda")):
        found += ["cuda"] if not problem_with("cuda") else ["cuda-sim"] * (not found or not problem_with("cuda-sim"))
    return found or ["cpu"]


def on_devices(subjects: list[Subject], request: Request) -> list[Subject]:
    """The subjects, with kernels that take NumPy arrays."""
    target = request.target
    if request.device:
        require(request.device)
    if request.launch is not None and not is_cuda_kernel(target):
        raise DefinitionError("check: launch= is for a bare @cuda.jit kernel; leave it out")
    if isinstance(target, Operator):
        skipped = () if len(subjects) > 1 or request.device else (_why_one_device(target, subjects[0]),)
        return [_operator(replace(each, skipped=(*each.skipped, *skipped)), target) for each in subjects]
    return [
        _graph(each, target, request) if isinstance(target, Graph) else _function(each, request) for each in subjects
    ]


def _why_one_device(operator: Operator, subject: Subject) -> str:
    if "cuda" not in operator.kernels or subject.device != "cpu":
        return f"devices: not compared, as only {subject.device} has a kernel"
    way_out = problem_with("cuda-sim") or "device='cuda-sim' simulates it"
    return "devices: the cuda kernel was not run, as " + "; ".join(dict.fromkeys([str(problem_with("cuda")), way_out]))


def _operator(subject: Subject, operator: Operator) -> Subject:
    if subject.device in (None, "cpu"):
        return subject
    # A user's gradient rule may be NumPy, or call operators that have no CUDA kernel, so it stays on the CPU.
    rule = operator.gradient_rule if operator.built_in else None
    subject = _with_kernel(subject, str(subject.device), "native", is_users=not operator.built_in)
    return replace(subject, backward=_hook(rule, subject, "tensors", is_users=False)) if rule else subject


def _graph(subject: Subject, graph: Graph, request: Request) -> Subject:
    named = {node.device or request.device or "cpu" for node in graph.nodes} - {"cpu"}
    if not named:
        return subject
    for node in graph.nodes:
        node.bound()[0].kernel_for(node.device or request.device or "cpu")
    subject = _with_kernel(subject, min(named), "host", is_users=False)
    if subject.backward and request.backward is None and request.device in named:
        return replace(subject, backward=_hook(subject.backward, subject, "tensors", is_users=False))
    return subject


def _function(subject: Subject, request: Request) -> Subject:
    hook, backward = subject.kernel.hook, subject.backward
    forward_is_cuda, backward_is_cuda = reaches_cuda(hook.function), backward and reaches_cuda(backward.function)
    if request.device == "cpu" and is_cuda_kernel(hook.function):
        raise DeviceError(
            f"{subject.name} is a CUDA kernel; check it with device='cuda' or 'cuda-sim', or with neither"
        )
    if request.device == "cpu" or not (request.device or forward_is_cuda or backward_is_cuda):
        return subject
    device = request.device or ("cuda-sim" if problem_with("cuda") else "cuda")
    if is_cuda_kernel(hook.function):
        bare = BareKernel(hook.function, request.launch, subject.name, len(subject.argument_names), hook.attributes)
        subject = replace(subject, kernel=replace(subject.kernel, hook=replace(hook, function=bare)))
        subject = _with_kernel(subject, device, "native", is_users=True)
    else:
        subject = _with_kernel(subject, device, "host", is_users=True)
    return replace(subject, backward=_hook(backward, subject, "host", is_users=True)) if backward else subject


def _with_kernel(subject: Subject, device: str, takes: Any, is_users: bool) -> Subject:
    require(device)
    function, notes = subject.kernel.hook.function, [*subject.notes]
    subject = replace(subject, device=device)
    if device == "cuda-sim":
        notes.append("simulated: the CUDA code ran as Python, on small sizes, and no GPU ran it")
        if is_users and not cuda.compiler.is_available():
            subject = replace(subject, skipped=(*subject.skipped, _NOT_COMPILED))
        subject = replace(subject, max_elements=SIMULATED_ELEMENTS, most_examples=SIMULATED_EXAMPLES)
    elif is_users:
        subject = replace(subject, skipped=(*subject.skipped, _NOT_WATCHED))
    if takes == "native":
        notes.append("the kernel got C-contiguous copies on the device, whatever the layout here")
    for name, operation in function.accumulators.items() if isinstance(function, BareKernel) else ():
        start = cuda.bare.starting_value(operation, float)
        notes.append(f"{name} was filled with {start} before each launch, as the kernel uses atomic.{operation} on it")
    hook = _hook(subject.kernel.hook, subject, takes, is_users, is_forward=True)
    return replace(subject, kernel=replace(subject.kernel, hook=hook), notes=tuple(notes))


_NOT_COMPILED = "compiling for a GPU: it takes numba-cuda[cu13] or [cu12], without NUMBA_ENABLE_CUDASIM"
_NOT_WATCHED = (
    "indices out of bounds, other launch shapes and the order of threads: only device='cuda-sim' watches them"
)


def _hook(hook: Hook, subject: Subject, takes: Any, is_users: bool, is_forward: bool = False) -> Hook:
    call = DeviceCall(hook.function, str(subject.device), takes)
    if subject.device == "cuda":
        return replace(hook, function=call)
    from oplab.checker.cuda.simulated import Simulated  # It loads Numba.

    outputs_from = len(subject.argument_names) if is_forward and subject.kernel.writes else None
    compiles = is_users and cuda.compiler.is_available()
    reference, mutates = (subject.reference, subject.mutates) if is_forward else (None, frozenset[int]())
    return replace(hook, function=Simulated(call, outputs_from, mutates, compiles, reference))
