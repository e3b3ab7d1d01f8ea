import pytest


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    """Tensors are made there, from a fixed seed."""
    torch = pytest.importorskip("torch", reason="needs the torch extra")
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    torch.manual_seed(0)
    with torch.device(request.param):
        yield request.param
