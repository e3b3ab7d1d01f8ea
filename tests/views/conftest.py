import pytest

from tests.views.jupyterlab import JupyterLab, missing_requirement


@pytest.fixture(scope="session")
def jupyterlab(tmp_path_factory):
    """One server, page and kernel for the whole session, since starting them takes longer than most tests."""
    if reason := missing_requirement():
        pytest.skip(reason)
    with JupyterLab(tmp_path_factory.mktemp("lab")) as started:
        yield started


@pytest.fixture
def lab(jupyterlab):
    """An empty notebook: `output = lab.run(code)` gives the Playwright locator of a new cell's output.

    Mark the test `browser`. The kernel is shared, so define what the test needs and assume nothing else.
    """
    jupyterlab.clear()
    yield jupyterlab
    assert not jupyterlab.outside_requests, "the page must work offline"
