"""One small check with each extra, in a new interpreter that imports oplab before them or after."""

import importlib
import importlib.util
import pkgutil
import subprocess
import sys

import oplab_kernels
import pytest

import oplab

OPLAB = "import oplab, oplab.adapters, oplab.caffe2, oplab.formats; oplab.ops.softmax([1.0, 2.0])"
OTHERS = {
    "scipy": (
        "import pickle, scipy.special",
        "assert pickle.loads(pickle.dumps(scipy.special.erf))(0) == 0",
    ),
    "torch": (
        "import torch",
        """
compiled = torch.compile(lambda x: torch.sin(x) + 1, backend="eager")
verify(compiled, [torch.randn(5).bfloat16()], reference=lambda x: 1 + torch.sin(x), vary="values")
verify(torch.nn.LayerNorm(4), [torch.randn(3, 4)], reference=torch.nn.LayerNorm(4))
""",
    ),
    "triton": (
        "import torch, triton, triton.language as tl",
        """
@triton.jit
def unmasked(x, out):
    at = tl.arange(0, 4)
    tl.store(out + at, tl.load(x + at))

for size, verdict in (4, "pass"), (3, "fail"):
    assert check(unmasked, [torch.randn(size)], reference=torch.clone, out="n", launch=(1,)).verdict == verdict
""",
    ),
    "jax": (
        "import jax",
        'verify(jax.jit(jax.numpy.tanh), [jax.numpy.ones(3, "bfloat16")], reference=jax.numpy.tanh, vary="values")',
    ),
    "numba_cuda": (
        "from numba import cuda",
        """
@cuda.jit
def steps(x, out):
    i = cuda.grid(1)
    if i < x.size:
        out[i] = (x[i] > 0) + (x[i] > 1)

verify(steps, [oplab.floats("5")], reference=lambda x: 1.0 * (x > 0) + (x > 1), out="5", device="cuda-sim")
""",
    ),
    "distributed": (
        "import distributed",
        "assert distributed.protocol.pickle.loads(distributed.protocol.pickle.dumps(oplab.ops.relu([-1.0]))) == 0",
    ),
}
SHORT = """
import functools
check, verify = (functools.partial(f, examples=4, seed=0, isolate=False) for f in (oplab.check, oplab.verify))
"""


@pytest.mark.parametrize("first", ["oplab", "the others"])
def test_either_order_of_imports(first, tmp_path):
    present = [parts for name, parts in OTHERS.items() if importlib.util.find_spec(name)]
    imports, uses = zip(*present, strict=True)
    lines = [OPLAB, *imports] if first == "oplab" else [*imports, OPLAB]
    (script := tmp_path / "script.py").write_text("\n".join([*lines, SHORT, *uses]))
    done = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr


def test_an_unknown_name_is_an_attribute_error_in_every_package():
    """Pickle and PyTorch's compiler ask each loaded module for names that it does not have."""
    packages = [each.name for root in (oplab, oplab_kernels) for each in subpackages(root)]
    modules = [sys.modules[name] for name in packages if name in sys.modules]
    assert oplab_kernels.cpu in modules
    for module in [oplab, *modules]:
        assert not any(hasattr(module, name) for name in ("wofz", "a.b", "<lambda>", ""))


def subpackages(root):
    return (each for each in pkgutil.iter_modules(root.__path__, f"{root.__name__}.") if each.ispkg)
