import copy
import os

import numpy as np
import pytest

import oplab
from oplab import floats, ops
from oplab.adapters import from_torch
from oplab.checker.model import settings
from oplab.checker.model.failure import NotTried
from oplab.checker.model.layouts import arrange
from oplab.layout import Layout

torch = pytest.importorskip("torch", reason="needs the torch extra")
F = torch.nn.functional


def check(target, inputs=None, **keywords):
    return oplab.check(target, inputs, **{"seed": 0, "examples": 25, **keywords})


def doubling(backward, forward=lambda x: 2 * x):
    class Double(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return forward(x)

        @staticmethod
        def backward(ctx, grad):
            return backward(grad, *ctx.saved_tensors)

    return Double


@pytest.fixture(params=["shared", "copied"])
def memory(request, monkeypatch):
    """Also takes the path of a device with memory of its own."""
    monkeypatch.setattr(
        "oplab.checker.backends.pytorch.tensors.Transfer._shares_memory", lambda _: request.param == "shared"
    )
    with settings.using(isolate=None if request.param == "shared" else False):
        yield


@pytest.mark.usefixtures("memory")
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("layout", ["C", "F", "transposed", "strided", "offset", "broadcast"])
def test_inputs_and_upstream_gradients_arrive_as_generated(layout, dtype):
    x, seen = arrange(np.arange(24).reshape(2, 3, 4).astype(dtype), layout), []

    def note(tensor, *_):
        place = Layout(tensor.stride(), tensor.data_ptr() % 16 // tensor.itemsize)
        seen.append((tensor.dtype, place, tensor.tolist()))
        return 2 * tensor

    (gradient,) = from_torch(doubling(note, note)).backward(x, None, (x,))
    assert seen == [(getattr(torch, dtype), Layout.of(x), x.tolist())] * 2
    assert gradient.dtype == dtype
    assert gradient.tolist() == (2 * x).tolist()


def test_arrays_that_a_tensor_cannot_view_are_copied():
    unaligned = np.ndarray(2, "float32", np.zeros(9, np.uint8), 1)
    unaligned[...] = 1
    field = np.ones(2, [("value", "float32"), ("flag", "int8")])["value"]
    for x in (np.broadcast_to(np.float32(1), 2), unaligned, field):
        assert from_torch(torch.neg)(x).tolist() == [-1, -1]


def test_what_pytorch_cannot_express_is_not_tried():
    with pytest.raises(NotTried, match="negative strides"):
        from_torch(torch.neg)(np.ones(3)[::-1])
    with pytest.raises(NotTried, match="no dtype"):
        from_torch(torch.neg)(np.array([b"a"]))
    with pytest.raises(NotTried, match="not implemented for 'Half'"):
        from_torch(torch.linalg.det)(np.eye(2, dtype="float16"))
    report = check(from_torch(torch.tanh), [floats("n", layouts="C reversed")], reference=np.tanh)
    assert report.passed
    assert "layout reversed" in str(report)


def test_a_sound_function_passes_forward_and_backward():
    report = check(from_torch(lambda x, axis: torch.softmax(x, axis)), like=ops.softmax)
    assert report.passed
    assert set(report.resolution) == {"forward", "backward"}


def test_a_backward_that_ignores_strides_is_found_and_replays():
    Double = doubling(lambda grad, x: 2 * grad.as_strided(grad.shape, (grad.shape[1], 1)))
    report = oplab.check(from_torch(Double.apply), [floats("n d", layouts="C F")], seed=0)
    assert report.counterexample.failure.part == "backward"
    assert "layout" in {trigger.kind for trigger in report.counterexample.trigger}
    assert "oplab.adapters.from_torch(Double)" in report.counterexample.replay
    with pytest.raises(AssertionError):
        exec(report.counterexample.replay, {"Double": Double})


@pytest.mark.usefixtures("memory")
@pytest.mark.parametrize(
    ("function", "part", "kind", "words"),
    [
        (lambda x: x.mul_(2), "forward", "wrote-input", "wrote to x"),
        (doubling(lambda grad, x: grad.mul_(2)), "backward", "wrote-input", "wrote to the upstream gradient"),
        (doubling(lambda grad, x: 2 * grad + x.zero_()), "backward", "wrote-input", "wrote to x"),
        (doubling(lambda grad, x: torch.cat([grad, grad])), "backward", "raised", "invalid gradient"),
        (lambda x: x.as_strided((len(x) + 1,), (1,))[-1].zero_() + x, "forward", "bounds", "wrote outside x"),
    ],
)
def test_misbehaviour_is_a_failure(function, part, kind, words):
    failure = check(from_torch(function), [floats("n", layouts="C")]).counterexample.failure
    assert (failure.part, failure.kind) == (part, kind)
    assert words in failure.message


def test_a_kernel_may_work_in_place_or_write_into_outputs():
    report = check(from_torch(torch.tanh_), [floats("n")], reference=np.tanh, mutates=0)
    assert set(report.resolution) == {"forward", "backward"}

    def launch(x, y):
        torch.tanh(x, out=y)

    assert set(check(from_torch(launch), [floats("n")], reference=np.tanh, out="n").resolution) == {"forward"}


def test_integers_lists_attributes_and_several_outputs():
    def function(tables, rows, scale):
        picked = F.embedding(rows, torch.cat(tables, 1)) * scale
        return {"b": picked.sum(), "a": (picked, rows + 1)}

    inputs = [oplab.lists(floats("n d")), oplab.indices("k", below="n")]
    assert check(from_torch(function), inputs, attrs={"scale": oplab.choice(1, 2.5)}).passed
    picked, rows, total = from_torch(function)([np.ones((2, 1))], np.int64([1, 1]), scale=3)
    assert (picked.tolist(), rows.tolist(), total) == ([[3], [3]], [2, 2], 6)


def test_a_sparse_gradient_is_made_dense():
    lookup = from_torch(lambda table, rows: F.embedding(rows, table, sparse=True))
    gradient, none = lookup.backward(np.ones((2, 1)), None, (np.zeros((3, 1)), np.int64([1, 1])))
    assert (gradient.tolist(), none) == ([[0], [2], [0]], None)


def test_attributes_reach_an_autograd_function_by_position():
    class Scale(torch.autograd.Function):
        @staticmethod
        def forward(x, shift=0.0, factor=1.0):
            return x * factor + shift

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.factor = inputs[2]

        @staticmethod
        def backward(ctx, grad):
            return grad * ctx.factor, None, None

    assert check(from_torch(Scale), [floats("n")], attrs={"factor": 3.0}, reference=lambda x, factor: x * factor).passed


def test_gradients_that_are_absent_are_reported_and_not_accused():
    @torch.library.custom_op("tests::forward_only", mutates_args=())
    def forward_only(x: torch.Tensor) -> torch.Tensor:
        return x.tanh()

    for function in (forward_only, lambda x: x.detach().tanh()):
        report = check(from_torch(function), [floats("n")], reference=np.tanh)
        assert set(report.resolution) == {"forward"}
        assert "no gradient was given for x" in str(report)
        assert check(from_torch(function), [floats("n")]).verdict == "inconclusive"


def test_no_grad_leaves_an_argument_out():
    def scaled(x, scale):
        return x * scale + (scale - scale.detach())

    assert check(from_torch(scaled), [floats("n")] * 2).verdict == "fail"
    report = check(from_torch(scaled, no_grad="scale"), [floats("n")] * 2)
    assert report.passed
    assert "no gradient was given for scale" in str(report)


@pytest.mark.parametrize(("factor", "verdict"), [(2, "pass"), (3, "fail")])
def test_an_output_without_a_gradient_is_left_out_of_the_backward(factor, verdict):
    first = doubling(lambda grad, x: factor * grad).apply
    report = check(from_torch(lambda x: (first(x), x.detach() * 3)), [floats("n")], reference=lambda x: (2 * x, 3 * x))
    assert report.verdict == verdict
    assert ("no gradient passes through output[1]" in str(report)) == report.passed


def test_the_backward_runs_wherever_it_is_called_from():
    x = np.float32([3])
    with torch.inference_mode():
        assert from_torch(torch.square).backward(x, None, (x,))[0] == 18
        assert torch.is_inference_mode_enabled()


def test_a_wrong_gradient_of_a_parameter_is_found():
    class Shift(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.bias = torch.nn.Parameter(torch.zeros(3))

        def forward(self, x):
            return x + doubling(lambda grad, _: grad).apply(self.bias)

    module = Shift()
    found = oplab.check(from_torch(module), [floats("n 3")], seed=0).counterexample
    assert found.failure.label == "gradient of bias"
    with pytest.raises(AssertionError):
        exec(found.replay, {"module": module})


def test_a_module_and_the_generator_are_left_as_they_were():
    module = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.BatchNorm1d(2), torch.nn.Dropout())
    module[0].bias.requires_grad_(False).zero_()
    before, generator = copy.deepcopy(module.state_dict()), torch.get_rng_state()
    adapter = from_torch(module)
    assert list(adapter.extra_inputs) == ["0.weight", "1.weight", "1.bias"]
    assert check(adapter, [floats("n 3", low=-3, high=3, sizes={"n": range(4, 9)})], reference=adapter).passed
    assert all(torch.equal(before[name], tensor) for name, tensor in module.state_dict().items())
    assert all(type(each) is torch.nn.Parameter and each.grad is None for each in module.parameters())
    assert torch.equal(generator, torch.get_rng_state())


def test_a_module_as_a_reference_computes_in_float64_with_its_own_parameters():
    module = torch.nn.Linear(3, 2)
    weight, bias = (each.detach().numpy() for each in module.parameters())
    report = check(lambda x: x @ weight.T + bias, [floats("n 3")], reference=from_torch(module))
    assert report.passed
    assert not report.notes


def cubing():
    @torch.library.custom_op("tests::cube", mutates_args=())
    def cube(base: torch.Tensor, scale: float = 1.0) -> torch.Tensor:
        raise NotImplementedError

    cube.register_kernel("cpu", lambda base, scale=1.0: scale * base**3)
    cube.register_autograd(
        lambda ctx, grad: (3 * grad * cube(*ctx.saved_tensors) / ctx.saved_tensors[0], None),
        setup_context=lambda ctx, inputs, output: ctx.save_for_backward(inputs[0]),
    )
    return cube


@pytest.mark.parametrize(
    ("make", "name", "first"),
    [
        (lambda: torch.tanh, "tanh", "input"),
        (lambda: F.gelu, "gelu", "input"),
        (lambda: torch.ops.aten.tanh.default, "tanh", "self"),
        (lambda: doubling(lambda grad, x: 2 * grad).apply, "Double", "x"),
        (lambda: torch.nn.Linear(2, 2), "Linear", "input"),
        (cubing, "cube", "base"),
        (lambda: (cubing(), torch.ops.tests.cube)[1], "cube", "base"),
    ],
)
def test_each_kind_of_callable_has_its_names_and_reaches_a_worker(make, name, first):
    adapter, x = from_torch(make()), np.float32([1, 2])
    assert (adapter.__name__, next(iter(adapter.__signature__.parameters))) == (name, first)
    expected = np.array(adapter(x))
    report = check(adapter, [x], reference=adapter, isolate=True)
    assert set(report.resolution) == {"forward", "backward"}
    wrong = check(adapter, oplab.Example(x), reference=lambda x, *parameters: x + 7, isolate=True)
    assert wrong.counterexample.failure.got.tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("make", "error", "words"),
    [
        (lambda: from_torch(torch.ones(2)), oplab.DefinitionError, "got a Tensor"),
        (lambda: from_torch(from_torch(torch.tanh)), oplab.DefinitionError, r"got from_torch\(tanh\)"),
        (lambda: from_torch(torch.nn.ReLU), oplab.DefinitionError, r"pass ReLU\(...\)"),
        (lambda: from_torch(torch.nn.LazyLinear(2)), oplab.DefinitionError, "call it once"),
        (lambda: from_torch(torch.nn.DataParallel(torch.nn.ReLU())), oplab.DefinitionError, "parameters fixed"),
        (lambda: from_torch(lambda x: x, no_grad="y"), oplab.DefinitionError, r"no_grad has 'y'.* takes \(x\)"),
        (lambda: from_torch(torch.tanh, device="abacus"), oplab.DeviceError, "abacus"),
        (lambda: from_torch(torch.tanh, device="meta"), oplab.DeviceError, "meta"),
    ],
)
def test_misuse_names_the_fix(make, error, words):
    with pytest.raises(error, match=words):
        make()


def test_an_argument_that_pytorch_has_no_gradient_for_is_left_out():
    report = check(from_torch(F.batch_norm), [floats("n 3"), floats("3"), floats("3", low=1)], layouts="C")
    assert list(report.resolution) == ["backward"]
    assert "no gradient was given for running_mean, running_var" in str(report)


def test_a_compiled_function_never_falls_back_on_the_plain_one(monkeypatch):
    compiled = torch.compile(lambda x: x + torch.compiler.is_compiling(), backend="eager", dynamic=False)
    adapter, limit = from_torch(compiled), torch._dynamo.config.recompile_limit
    monkeypatch.setattr("oplab.checker.backends.pytorch.backend._RECOMPILATIONS", limit + 1)
    for size in range(1, limit + 2):
        assert adapter(np.zeros(size)).all()
    with pytest.raises(NotTried, match="limit of recompilations"):
        adapter(np.zeros(100))
    assert torch._dynamo.config.recompile_limit == limit


def test_an_operator_that_is_looked_up_by_name_is_sent_and_sent_again_when_redefined():
    def looked_up(x):
        return torch.ops.tests.scaled(x)

    for factor, verdict in ((2, "pass"), (3, "fail"), (2, "pass")):

        @torch.library.custom_op("tests::scaled", mutates_args=())
        def scaled(x: torch.Tensor) -> torch.Tensor:
            return factor * x  # noqa: B023

        assert check(from_torch(looked_up), [floats("n")], reference=lambda x: 2 * x, isolate=True).verdict == verdict


class MarksCompiling(torch.nn.Module):
    def forward(self, x):
        return marked(x)


def marked(x):
    return x + MARK * torch.compiler.is_compiling()


MARK = 1


def compiled_in_place():
    module = MarksCompiling()
    module.compile(backend="eager")
    return module


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.compile(marked, backend="eager"),
        lambda: torch.compile(MarksCompiling(), backend="eager"),
        compiled_in_place,
    ],
)
def test_compiled_code_is_compiled_in_the_worker_too(make):
    assert check(from_torch(make()), [np.float32([1, 2])], reference=lambda x: x + 1, isolate=True).passed


def test_the_options_of_compile_reach_the_worker():
    def breaks_the_graph(x):
        torch._dynamo.graph_break()
        return 2 * x

    for fullgraph, verdict in ((False, "pass"), (True, "fail")):
        compiled = from_torch(torch.compile(lambda x: breaks_the_graph(x), backend="eager", fullgraph=fullgraph))
        assert check(compiled, [np.float32([1])], reference=lambda x: 2 * x, isolate=True).verdict == verdict


def test_the_callers_settings_hold_in_the_worker_and_only_while_they_hold_here():
    def settings_seen(x):
        highest = torch.get_float32_matmul_precision() == "highest"
        return x * 0 + torch.is_autocast_enabled("cpu") + 2 * (not highest)

    def seen():
        report = check(from_torch(settings_seen), oplab.Example(np.float32([9])), reference=np.copy, isolate=True)
        return report.counterexample.failure.got.item()

    with torch.autocast("cpu"):
        assert seen() == 1
    torch.set_float32_matmul_precision("medium")
    try:
        assert seen() == 2
    finally:
        torch.set_float32_matmul_precision("highest")
    assert seen() == 0


def test_a_crash_in_a_backward_is_shrunk_and_replays():
    found = check(from_torch(doubling(lambda grad, x: os.abort() if len(x) > 3 else 2 * grad)), [floats("n")])
    failure = found.counterexample.failure
    assert (failure.part, failure.kind, failure.example.upstream[0].shape) == ("backward", "crash", (4,))
    assert found.counterexample.rerun().verdict == "fail"


def test_wrapped_backwards_parametrisations_and_views_reach_the_worker():
    arena = torch.zeros(4)
    factor = arena[1:2]

    class Double(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            arena.fill_(2)
            return factor[0] * x

        @staticmethod
        @torch.autograd.function.once_differentiable
        def backward(ctx, grad):
            return 2 * grad

    assert check(from_torch(Double), [floats("n")], reference=lambda x: 2 * x, isolate=True).passed
    layer = from_torch(torch.nn.utils.parametrizations.weight_norm(torch.nn.Linear(2, 2)))
    assert check(layer, [np.float32([[1, 2]])], reference=layer, isolate=True).passed


def test_an_active_mode_is_part_of_what_is_checked():
    class Negating(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            return (torch.neg if function is torch.tanh else function)(*args, **(kwargs or {}))

    with Negating():
        report = check(from_torch(lambda x: torch.tanh(x)), [np.float32([1])], reference=np.tanh)
    assert (report.verdict, "the PyTorch mode Negating is active" in str(report)) == ("fail", True)
