"""Which devices a check runs on, and what it takes to call a kernel there."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from oplab_kernels import cuda

from oplab.checker.backends.adapter import Adapter
from oplab.checker.backends.lookup import launches_triton
from oplab.checker.backends.numba_cuda import DeviceCall, NumbaCuda, reaches_cuda
from oplab.checker.model.case import Case
from oplab.checker.resolve.request import Request
from oplab.errors import DefinitionError, DeviceError
from oplab.graph import Graph
from oplab.operators import Operator
from oplab.operators.kernel import Hook
from oplab.operators.launching import BareKernel, is_cuda_kernel
from oplab.runtime.devices import problem_with, require


def devices_for(operator: Operator, request: Request) -> list[str]:
    """Each device that has a kernel. Without a GPU, the simulator stands in for it, but not for the catalogue."""
    if request.device:
        return [request.device]
    found = ["cpu"] if "cpu" in operator.kernels else []
    if "cuda" in operator.kernels and not (operator.built_in and problem_with("cuda")):
        found += ["cuda"] if not problem_with("cuda") else ["cuda-sim"] * (not found or not problem_with("cuda-sim"))
    return found or ["cpu"]


def on_devices(cases: list[Case], request: Request) -> list[Case]:
    """The cases, with kernels that take NumPy arrays."""
    target = request.target
    if request.device:
        require(request.device)
    if request.launch is not None and not is_cuda_kernel(target):
        raise DefinitionError("check: launch= is for a bare @cuda.jit or Triton kernel, or a C function; leave it out")
    if isinstance(target, Operator):
        skipped = () if len(cases) > 1 or request.device else (_why_one_device(target, cases[0]),)
        return [_operator(replace(each, skipped=(*each.skipped, *skipped)), target) for each in cases]
    return [_graph(each, target, request) if isinstance(target, Graph) else _function(each, request) for each in cases]


def _why_one_device(operator: Operator, case: Case) -> str:
    if "cuda" not in operator.kernels or case.device != "cpu":
        return f"devices: not compared, as only {case.device} has a kernel"
    way_out = problem_with("cuda-sim") or "device='cuda-sim' simulates it"
    return "devices: the cuda kernel was not run, as " + "; ".join(dict.fromkeys([str(problem_with("cuda")), way_out]))


def _operator(case: Case, operator: Operator) -> Case:
    if case.device in (None, "cpu"):
        return case
    # A user's gradient rule may be NumPy, or call operators that have no CUDA kernel, so it stays on the CPU.
    rule = operator.gradient_rule if operator.built_in else None
    case = _with_kernel(case, str(case.device), "native", is_users=not operator.built_in)
    return replace(case, backward=_hook(rule, case, "tensors", is_users=False)) if rule else case


def _graph(case: Case, graph: Graph, request: Request) -> Case:
    named = {node.device or request.device or "cpu" for node in graph.nodes} - {"cpu"}
    if not named:
        return case
    for node in graph.nodes:
        node.bound()[0].kernel_for(node.device or request.device or "cpu")
    case = _with_kernel(case, min(named), "host", is_users=False)
    if case.backward and request.backward is None and request.device in named:
        return replace(case, backward=_hook(case.backward, case, "tensors", is_users=False))
    return case


def _function(case: Case, request: Request) -> Case:
    hook, backward = case.kernel.hook, case.backward
    if isinstance(adapter := hook.function, Adapter) and str(adapter.backend.device) == "cpu" and not request.device:
        return replace(case, device="interpreter") if launches_triton(adapter.function) else case
    forward_is_cuda, backward_is_cuda = reaches_cuda(hook.function), backward and reaches_cuda(backward.function)
    if request.device == "cpu" and is_cuda_kernel(hook.function):
        raise DeviceError(f"{case.name} is a CUDA kernel; check it with device='cuda' or 'cuda-sim', or with neither")
    if request.device == "cpu" or not (request.device or forward_is_cuda or backward_is_cuda):
        return case
    device = request.device or ("cuda-sim" if problem_with("cuda") else "cuda")
    if is_cuda_kernel(hook.function):
        bare = BareKernel(hook.function, request.launch, case.name, len(case.argument_names), hook.attributes)
        case = replace(case, kernel=replace(case.kernel, hook=replace(hook, function=bare)))
        case = _with_kernel(case, device, "native", is_users=True)
    else:
        case = _with_kernel(case, device, "host", is_users=True)
    return replace(case, backward=_hook(backward, case, "host", is_users=True)) if backward else case


def _with_kernel(case: Case, device: str, takes: Any, is_users: bool) -> Case:
    require(device)
    function, notes = case.kernel.hook.function, [*case.notes]
    case = replace(case, device=device)
    if device == "cuda-sim":
        notes.append("simulated: the CUDA code ran as Python, on small sizes, and no GPU ran it")
        if is_users and not cuda.compiler.is_available():
            case = replace(case, skipped=(*case.skipped, _NOT_COMPILED))
    elif is_users:
        case = replace(case, skipped=(*case.skipped, _NOT_WATCHED))
    if takes == "native":
        notes.append("the kernel got C-contiguous copies on the device, whatever the layout here")
    for name, operation in function.accumulators.items() if isinstance(function, BareKernel) else ():
        start = cuda.bare.starting_value(operation, float)
        notes.append(f"{name} was filled with {start} before each launch, as the kernel uses atomic.{operation} on it")
    hook = _hook(case.kernel.hook, case, takes, is_users)
    return replace(case, kernel=replace(case.kernel, hook=hook), notes=tuple(notes))


_NOT_COMPILED = "compiling to PTX: it takes numba-cuda[cu13] or [cu12]"
_NOT_WATCHED = (
    "indices out of bounds, other launch shapes and the order of threads: only device='cuda-sim' watches them"
)


def _hook(hook: Hook, case: Case, takes: Any, is_users: bool) -> Hook:
    must_compile = is_users and case.device == "cuda-sim"
    return replace(hook, function=DeviceCall(hook.function, NumbaCuda(str(case.device), takes), must_compile))
