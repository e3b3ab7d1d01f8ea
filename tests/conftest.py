import gc
import os

import pytest

if "PYTEST_XDIST_WORKER" in os.environ:
    # The workers fill the cores between them. Numba keeps two threads, so that the threaded paths still run.
    for library, threads in {"OMP": "1", "OPENBLAS": "1", "MKL": "1", "NUMBA": "2"}.items():
        os.environ.setdefault(f"{library}_NUM_THREADS", threads)


def pytest_configure(config):
    if os.environ.get("OPLAB_FORBID_SKIPS"):
        config.pluginmanager.register(NoSkips())


@pytest.fixture(scope="module", autouse=True)
def _spare_the_collector():
    """PyTorch, JAX and Numba keep millions of objects alive, which every full collection would otherwise walk."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(200_000)  # Their compilers make so many more that small collections would take much of the time.


class NoSkips:
    """CI installs everything but a GPU, so any other skip there is a test that silently stopped running."""

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item):
        report = yield
        return report if item.get_closest_marker("gpu") else self.refuse_skip(report)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_make_collect_report(self):
        return self.refuse_skip((yield))

    def refuse_skip(self, report):
        if report.skipped and not hasattr(report, "wasxfail"):
            report.outcome = "failed"
            report.longrepr = f"only tests marked `gpu` may skip when OPLAB_FORBID_SKIPS is set. {report.longrepr[2]}"
        return report
