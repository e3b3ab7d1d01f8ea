import pytest

from oplab.checker.model import settings
from oplab.runtime.devices import problem_with


@pytest.fixture
def simulator():
    if problem := problem_with("cuda-sim"):
        pytest.skip(problem)
    return "cuda-sim"


@pytest.fixture
def no_gpu(simulator):
    if not problem_with("cuda"):
        pytest.skip("this is about machines without a GPU")


@pytest.fixture
def compiler(simulator):
    from oplab_kernels.cuda import compiler

    if not compiler.is_available():
        pytest.skip("compiling needs numba-cuda[cu13] or [cu12]")


@pytest.fixture
def mock_gpu(no_gpu, compiler):
    """Gives the mock's log."""
    from tests.cuda import mock_gpu

    with mock_gpu.installed() as log, settings.using(isolate=False):  # The mock is in this process.
        yield log


@pytest.fixture
def gpu(request):
    """The real one if there is one, and else the mock."""
    if problem_with("cuda"):
        request.getfixturevalue("mock_gpu")
    return "cuda"


@pytest.fixture(params=["simulator", "gpu"])
def device(request):
    return request.getfixturevalue(request.param)
